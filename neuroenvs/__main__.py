"""`python -m neuroenvs`."""

from neuroenvs.cli.main import main

if __name__ == "__main__":
    main()
