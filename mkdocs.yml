site_name: twinreg
site_description: Bayesian linear regression, solved exactly and proven against PyMC
use_directory_urls: false
exclude_docs: hooks/
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
extra_css: [style.css]
hooks:
  - docs/hooks/course.py
  - docs/hooks/explorer.py
  - docs/hooks/gallery.py
  - docs/hooks/github.py
  - docs/hooks/mathml.py
watch: [notebooks]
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
  - recipes.md
  - gallery.md
  - Course:
      - Contents and notation: notebooks/README.md
      - explorer.md
      - notebooks/1-least-squares.md
      - notebooks/2-why-shrink.md
      - notebooks/3-ridge-is-a-gaussian-prior.md
      - notebooks/4-the-lasso-is-a-laplace-prior.md
      - notebooks/5-which-model.md
      - notebooks/6-a-dictionary.md
      - notebooks/7-a-bayesian-workflow.md
      - notebooks/8-repeated-measures.md
      - notebooks/9-data-that-does-not-fit.md
  - Data:
      - tables.md
      - formulas.md
      - large-data.md
  - Models:
      - priors.md
      - penalties.md
      - sparse-priors.md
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
      - scikit-learn.md
      - coming-from.md
      - limits.md
      - api.md
  - How it is computed:
      - gaussian.md
      - laplace.md
      - hyperparameters.md
      - penalised-fits.md
      - nuts.md
  - The project:
      - verification.md
      - performance.md
      - architecture.md
