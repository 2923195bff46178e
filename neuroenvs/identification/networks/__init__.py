"""Training large networks with torch. A fit imports this only when it needs one."""
