"""Claims tested against PyMC, and export to ArviZ."""

from bayesreg._validation.cache_folder import ensure_cache_folder

ensure_cache_folder()  # here, since any of the modules may be the first to import PyMC
