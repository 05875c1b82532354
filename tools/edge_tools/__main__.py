import sys

from edge_tools.cli import main

sys.exit(main())
