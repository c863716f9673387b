"""``python -m vbl_bs`` is ``vbl-bs``."""

from vbl_bs.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
