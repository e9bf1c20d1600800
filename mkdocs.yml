site_name: calwrap
site_description: One ONNX file that says how sure it is, and abstains when it should.
use_directory_urls: false  # so that the site opens from a folder too
strict: true
theme:
  name: material
  font: false  # it would be loaded from elsewhere
  features: [navigation.sections, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra: {generator: false}
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, toc: {permalink: true}]
# The theme's own search needs a web worker, which a browser refuses to start from a folder.
plugins: []
hooks: [tools/search_index.py]
extra_javascript: [search_index.js, search.js]
extra_css: [site.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Tutorial:
      - tutorial.md
  - Tasks:
      - install.md
      - train.md
      - scores.md
      - wrap.md
      - tables.md
      - text.md
      - abstention.md
      - decisions.md
      - shift.md
      - report.md
      - faster.md
      - deploy.md
      - monitor.md
      - renew.md
      - plugins.md
      - studies.md
  - Explanations:
      - guarantees.md
      - methods.md
      - losses.md
      - measurements.md
      - results.md
      - speed.md
      - architecture.md
  - Reference:
      - commands.md
      - api.md
      - data.md
      - metrics.md
      - formats.md
      - glossary.md
