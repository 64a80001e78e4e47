site_name: jaxfem
site_description: Differentiable, matrix-free, high-order finite elements in JAX
use_directory_urls: false # so that site/index.html opens without a server

theme:
  name: material
  font: false # web fonts need a network
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Equations:
      - meshes.md
      - operators.md
      - faces.md
      - solving.md
      - time.md
      - errors.md
      - eigenvalues.md
      - preconditioners.md
  - Fluids:
      - flow.md
      - rheometers.md
      - heat.md
      - large_flows.md
      - laws.md
      - transport.md
  - Fits:
      - fitting.md
      - uncertainty.md
      - piv.md
  - Files:
      - files.md
      - tables.md
      - output.md
      - saving.md
  - Hardware:
      - performance.md
      - devices.md
  - Look-up:
      - reference.md
      - limits.md
      - terms.md
      - architecture.md

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_", "^__(call|matmul)__$"]
            heading_level: 3
            inherited_members: true
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
