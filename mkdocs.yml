site_name: histobench
site_description: Is this histopathology model really better, and can the labels that say so be trusted?
site_dir: build/site
use_directory_urls: false # so that the pages open from the disk, without a server
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs # MkDocs' own, which brings its fonts with it
  highlightjs: false # that would be loaded from another site
  navigation_depth: 2

extra_css: [site.css]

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
          paths: [src]
          options:
            docstring_style: google
            extensions: [docs/docstring_examples.py]
            heading_level: 3
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Start:
      - start/walkthroughs.md
      - start/champkit.md
      - start/limits.md
  - Guides:
      - guides/notebooks.md
      - guides/data.md
      - guides/tasks.md
      - guides/training.md
      - guides/probes.md
      - guides/scores.md
      - guides/operating-point.md
      - guides/folds.md
      - guides/robustness.md
      - guides/sweeps.md
      - guides/reports.md
      - guides/labels.md
      - guides/consensus.md
      - guides/suspects.md
      - guides/counting.md
      - guides/detection.md
      - guides/stitching.md
      - guides/slides.md
      - guides/export.md
      - guides/review.md
      - guides/reading.md
  - Reference:
      - reference/glossary.md
      - reference/commands.md
      - reference/python.md
      - reference/api.md
      - reference/recipes.md
      - reference/label-formats.md
      - reference/detection-scores.md
      - reference/formats.md
      - reference/results.md
      - reference/tupac16.md
      - reference/performance.md
  - Development:
      - development/architecture.md
      - development/development.md
