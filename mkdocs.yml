# `make docs` gathers the pages in build/manual, so that their links are those of the repository.
site_name: mmadashift
docs_dir: build/manual
site_dir: build/site
# The site then also works from a folder, without a server.
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  *.py
not_in_nav: /docs/results/
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
nav:
  - Overview: README.md
  - Start here: [docs/install.md, Tutorial: docs/tutorial.md, docs/concepts.md, docs/errors.md]
  - Training:
      [docs/data.md, docs/training.md, docs/new-task.md, docs/any-model.md, docs/several-gpus.md]
  - After training: [docs/comparing.md, docs/deployment.md]
  - Reference:
      - docs/api.md
      - docs/commands.md
      - docs/configs.md
      - docs/activations.md
      - docs/backbones.md
      - docs/checkpoints.md
  - Evidence: [docs/results.md, docs/speed.md, docs/experiments.md]
  - The project: [CHANGELOG.md, CONTRIBUTING.md]
