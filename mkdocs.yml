site_name: gnnjax
use_directory_urls: false # so that the site also opens from a folder
strict: true
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
exclude_docs: _hooks/
hooks:
  - docs/_hooks/equations.py
  - docs/_hooks/notebooks.py
extra_css: [style.css]
theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
markdown_extensions:
  - attr_list
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warnings: false # types are in the signatures
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 1
            inherited_members: false
            members_order: __all__
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            summary: { classes: true, functions: true }
nav:
  - Home: index.md
  - getting-started.md
  - Guides:
      - Building models:
          - choosing.md
          - graphs.md
          - layers.md
          - writing-a-layer.md
          - testing.md
          - nnx.md
          - moving.md
      - Training:
          - files.md
          - training.md
          - modules.md
          - auto.md
      - Tasks:
          - tasks.md
          - links.md
          - heterogeneous.md
      - Hardware:
          - scale.md
          - colab.md
  - Models:
      - gat.md
      - graph-bert.md
      - acmp.md
      - odes.md
  - Examples:
      - examples.md
      - notebooks/1-gat.md
      - notebooks/2-graph-bert.md
      - notebooks/3-acmp.md
      - notebooks/4-your-research.md
      - notebooks/5-links-and-molecules.md
      - notebooks/6-recommending.md
      - notebooks/7-graph-odes.md
  - Reference:
      - reference/index.md
      - reference/cli.md
      - Modules:
          - gnnjax.make_graph: reference/make_graph.md
          - gnnjax.graph: reference/graph.md
          - gnnjax.ops: reference/ops.md
          - gnnjax.nn: reference/nn.md
          - gnnjax.nnx: reference/nnx.md
          - gnnjax.gat: reference/gat.md
          - gnnjax.graph_bert: reference/graph_bert.md
          - gnnjax.acmp: reference/acmp.md
          - gnnjax.data: reference/data.md
          - gnnjax.convert: reference/convert.md
          - gnnjax.tasks: reference/tasks.md
          - gnnjax.train: reference/train.md
          - gnnjax.sample: reference/sample.md
          - gnnjax.parallel: reference/parallel.md
          - gnnjax.testing: reference/testing.md
          - gnnjax.plot: reference/plot.md
          - gnnjax.studies: reference/studies.md
      - Rules and corner cases:
          - reference/conventions.md
          - reference/kernels.md
          - reference/contexts.md
          - reference/solvers.md
          - reference/datasets.md
          - reference/tables.md
          - reference/relations.md
          - reference/task-rules.md
          - reference/contract.md
          - reference/recipes.md
          - reference/devices.md
          - reference/saved-runs.md
  - About:
      - limits.md
      - results.md
      - speed.md
      - citing.md
      - compatibility.md
      - contributing.md
