# The manual as a web site. `mkdocs build --strict` writes it to build/site.
site_name: tensorpotential
site_description: GRACE machine-learned interatomic potentials on a fast native runtime
site_dir: build/site
use_directory_urls: false # so that the pages also open without a web server
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false # the theme would load its fonts from another server
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            extensions: ["docs/site_hooks.py:KeepAlignedText"]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Installing: installing.md
  - Coming from upstream GRACE: from-upstream.md
  - Tutorials:
      - tutorials/first-simulation.md
      - tutorials/first-fit.md
      - tutorials/first-lammps-run.md
      - tutorials/from-a-foundation-model.md
  - Running a model:
      - ase.md
      - lammps.md
      - monte-carlo.md
      - other-programs.md
      - gpu.md
      - foundation-models.md
      - batches.md
      - uncertainty.md
      - frameworks.md
  - Making a model:
      - fitting.md
      - fine-tuning.md
      - learning.md
      - validation.md
      - data.md
      - input.md
      - models.md
      - instructions.md
  - Details:
      - commands.md
      - api.md
      - api-reference.md
      - c-interface.md
      - formats.md
      - speed.md
      - design.md
      - cuda-design.md
      - changelog.md
