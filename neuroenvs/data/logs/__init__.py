"""Reading recordings as people save them: file, table, columns, units, then a regular grid."""
