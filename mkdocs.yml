site_name: neuroenvs
site_dir: build/site
strict: true
validation: { anchors: warn, omitted_files: warn }
theme: readthedocs
extra_css: [tables.css]
nav:
  - Home: index.md
  - tutorial.md
  - envs.md
  - log.md
  - robot.md
  - equations.md
  - simulator.md
  - policy.md
  - control.md
  - export.md
  - how-it-works.md
  - results.md
  - limits.md
  - reference.md
  - file-format.md
markdown_extensions:
  - mkdocs-click
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false }
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_source: false
