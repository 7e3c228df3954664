site_name: gnnjax
use_directory_urls: false # so that the site also opens from a folder
strict: true
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
theme:
  name: material
  font: false
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warnings: false } # types are in the signatures
            inherited_members: false
            members_order: __all__
            merge_init_into_class: true
            filters: ["!^_", "^__call__$"]
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Models: [graphs.md, gat.md, graph-bert.md, acmp.md, odes.md, nnx.md, testing.md]
  - Data: [data.md, files.md, types.md]
  - Training: [training.md, auto.md, modules.md, tasks.md, scale.md]
  - Figures: [results.md, speed.md]
  - reference.md
  - About: [moving.md, compatibility.md, contributing.md]
