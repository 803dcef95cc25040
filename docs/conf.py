"""Sphinx's settings for the docs site, which `make docs` builds.

The site's source is the whole clone, so a link such as ../examples/study.yaml works in a clone and on the site.
"""

import nextbar

project = html_title = "nextbar"
release = nextbar.__version__

root_doc = "docs/index"
include_patterns = ["README.md", "CONTRIBUTING.md", "docs/*.md"]
exclude_patterns = [".*", "site", "nextbar-workspace"]  # Large folders, which Sphinx would otherwise walk.

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 4  # The same anchors as a Git host makes.
highlight_language = "text"
smartquotes = False  # It would turn the two hyphens of a flag into a dash.

default_role = "code"  # Docstrings put code in single backticks.
# Users receive results and do not construct them, so constructors are left out.
autodoc_default_options = {"undoc-members": True, "exclude-members": "__init__, __new__"}
napoleon_use_ivar = True  # Otherwise a documented attribute is listed twice.
autodoc_member_order = "bysource"
autodoc_class_signature = "separated"
python_maximum_signature_line_length = 88
add_module_names = False

html_theme = "furo"
html_show_copyright = html_copy_source = False
html_show_search_summary = False  # Summaries need a web server, and the site is opened from a folder.
