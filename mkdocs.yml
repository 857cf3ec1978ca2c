# `make docs` builds this. It first gathers the pages in build/pages, as they lie in the repository, so links work in both.
site_name: uqsweep
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false  # So that the site opens from a folder.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}

nav:
  - Home: README.md
  - A study: [docs/tutorial.md, docs/choosing.md]
  - Data: [docs/sweep-file.md, docs/tables.md, docs/images.md, docs/findings.md, docs/importing.md]
  - Models: [docs/methods.md, docs/rivals.md, docs/fine-tuning.md]
  - Results: [docs/rules.md, docs/report.md, docs/mlflow.md, docs/unfamiliar.md, docs/model.md, docs/statistics.md, docs/glossary.md]
  - Interfaces: [docs/commands.md, docs/python.md, docs/reference.md]
  - Scale: [docs/clusters.md, cluster/README.md, docs/engines.md, docs/performance.md]
  - Project: [docs/papers.md, docs/format.md, docs/architecture.md, CONTRIBUTING.md]
