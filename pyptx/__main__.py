import sys

from pyptx.cli.main import main

sys.exit(main())
