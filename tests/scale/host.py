"""`saecon`, as one of several hosts whose collectives use only the loopback interface."""

import sys
from functools import partial

from jaxlib import _jax

from saecon_jax.cli.main import main

_jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
sys.exit(main())
