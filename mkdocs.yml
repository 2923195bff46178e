site_name: neuroenvs
site_dir: build/site
strict: true
validation: { anchors: warn, omitted_files: warn }
theme:
  name: material
  font: false
  features: [content.code.copy]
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
  - pymdownx.highlight
  - pymdownx.superfences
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
            show_root_heading: true
            show_source: false
