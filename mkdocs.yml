site_name: calwrap
site_description: One ONNX file that says how sure it is, and abstains when it should.
use_directory_urls: false  # so that the site opens from a folder too
strict: true
theme:
  name: readthedocs
  highlightjs: false  # it would be loaded from elsewhere
  navigation_depth: 2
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
      - train-text.md
      - scores.md
      - wrap.md
      - tables.md
      - text.md
      - logprobs.md
      - abstention.md
      - decisions.md
      - shift.md
      - report.md
      - quantize.md
      - deploy.md
      - spark.md
      - mlflow.md
      - monitor.md
      - renew.md
      - release.md
      - plugins.md
      - studies.md
  - Explanations:
      - calibration.md
      - guarantees.md
      - novelty.md
      - drift.md
      - losses.md
      - results.md
      - speed.md
      - architecture.md
  - Reference:
      - commands.md
      - api.md
      - reading.md
      - data.md
      - metrics.md
      - formats.md
      - glossary.md
