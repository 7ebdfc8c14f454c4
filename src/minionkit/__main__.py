"""Makes `python -m minionkit` the same as the `minionkit` command."""

from minionkit.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
