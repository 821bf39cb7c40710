"""Sphinx's settings for the manual: ``make docs``. Nothing is fetched from another host."""

import inspect
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import bayesreg

project = html_title = "bayesreg"
release = bayesreg.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinx-mathjax-offline",
    "docs._site.contents",
    "docs._site.outputs",
    "docs._site.signatures",
]
exclude_patterns = ["_build", "_site"]
templates_path = ["_site/templates"]

# The pages are GitHub's Markdown, with its equations and its anchors.
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 4
smartquotes_action = "D"  # dashes only: a quoted value must stay as Python reads it

default_role = "py:obj"
add_module_names = False
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
autosummary_ignore_module_all = False
# Some file systems do not tell bayesreg.Fit from bayesreg.fit.
autosummary_filename_map = {
    f"bayesreg.{name}": f"bayesreg.{name}-class"
    for name in bayesreg.__all__
    if inspect.isclass(getattr(bayesreg, name))
}
# Types are prose such as "(n, d) array_like", so they are not made into links.
napoleon_use_param = False
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False

html_theme = "furo"
html_static_path = ["_site/static"]
html_css_files = ["site.css"]
html_show_copyright = html_show_sphinx = html_copy_source = False
