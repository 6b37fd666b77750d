site_name: twinreg
site_description: Bayesian linear regression, solved exactly and proven against PyMC
use_directory_urls: false
exclude_docs: "*.py"
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [docs/mathml.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            filters: ["!^_"]
            docstring_options: {warnings: false}
markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.superfences
  - pymdownx.highlight
  - toc: {permalink: true}
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Guide: index.md
  - Data:
      - tables.md
      - formulas.md
      - large-data.md
  - Models:
      - priors.md
      - gaussian.md
      - laplace.md
      - sparse-priors.md
      - penalties.md
      - groups.md
      - smooths.md
  - Results:
      - effects.md
      - twin-check.md
      - comparing.md
      - cross-validation.md
      - arviz.md
      - plots.md
      - report.md
      - saved-fits.md
  - Reference:
      - command-line.md
      - coming-from.md
      - limits.md
      - api.md
  - The project:
      - hyperparameters.md
      - verification.md
      - performance.md
      - architecture.md
