site_name: fedskew
site_description: Build, measure and diagnose non-IID data for federated learning.
# With this, the pages also work when they are opened as files.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
extra_css: [site.css]
watch: [README.md, CONTRIBUTING.md, src]

theme:
  name: material
  # Web fonts would be loaded from another host.
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

validation:
  nav:
    omitted_files: warn
    not_found: warn
    absolute_links: warn
  links:
    not_found: warn
    anchors: warn
    absolute_links: warn
    unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            extensions: [docs/signatures.py]
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Home: index.md
  - Split data for an experiment:
      - 1. Split a data set: splitting.md
      - 2. The five kinds of skew: kinds.md
      - 3. Reproduce a paper: protocols.md
      - 4. Set up an experiment: experiments.md
      - 5. Measure and report: measuring.md
      - 6. Train on the clients: training.md
  - Diagnose a study's sites:
      - 1. Diagnose a federation: diagnosis.md
      - 2. Bring your own data: own-data.md
      - 3. Run a survey: survey.md
      - 4. What leaves a site: disclosure.md
      - 5. Simulate a real federation: twin.md
  - Reference:
      - Catalogue of protocols: catalogue.md
      - Command line: command-line.md
      - Export: export.md
      - Object stores and large data: storage.md
      - LIBSVM, Stata, SPSS and SAS: more-formats.md
      - PFLlib, FL-bench and NVFlare: suites.md
      - Coming from another tool: migrating.md
      - Your own scheme or shift: extending.md
      - API reference:
          - Overview: api/index.md
          - Reading data: api/data.md
          - Partitions and federations: api/partitions.md
          - Schemes: api/schemes.md
          - Sizes and strata: api/sizes.md
          - Shifts: api/shifts.md
          - Measures and plots: api/measuring.md
          - Diagnosis: api/diagnosis.md
          - Survey: api/survey.md
          - Twins: api/twin.md
          - Exporting: api/export.md
          - Integrations: api/integrations.md
          - Errors and warnings: api/errors.md
      - Method of the diagnosis: diagnosis-method.md
      - Accuracy of the diagnosis: diagnosis-accuracy.md
      - Benchmarks: benchmarks.md
      - File formats: file-format.md
      - Files of a survey: survey-files.md
      - Upgrading: upgrading.md
      - Contributing: contributing.md
