"""python -m fedskew."""

from fedskew.cli.app import main

if __name__ == "__main__":
    main()
