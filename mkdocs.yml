site_name: dhd
strict: true
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/docs_keywords.py]
            members: false
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Start: [index.md, tutorial.md, glossary.md]
  - Calling dhd: [cli.md, python.md, api.md]
  - Data: [manifest.md, labelling.md, splits.md]
  - Data sets:
      - datasets/README.md
      - datasets/ut-zappos.md
      - datasets/cgqa-mit-states.md
      - datasets/actions.md
      - datasets/ego-exo4d.md
  - Features: [extract.md, encoders.md, cache.md, timelines.md]
  - Models: [training.md, heads.md, baselines.md, method.md, runs.md]
  - Using a run: [evaluation.md, comparing.md, predict.md, search.md, finding.md, serve.md, sweeps.md, reports.md]
  - Measurements: [results.md, performance.md]
  - Development: [architecture.md]
