"""Compares models. See `python compare.py --help`."""

from dnc._cli.compare import main

if __name__ == "__main__":
    main()
