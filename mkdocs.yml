# The site that is built from docs/. `python dev mkdocs serve` shows it, and docs/guides/contributing.md explains it.
site_name: gemm-ladder
site_description: Learn, check and measure matrix multiplication on any GPU
site_dir: build/site
use_directory_urls: false # so that a built site can also be read from the disk, though search then does not work
watch: [website, course, kernels]

# A pattern stands for the pages that match it and are not listed earlier, in the order of their names.
nav:
  - Home: index.md
  - Course:
      - course/index*.md
      - course/[0-9]*.md
      - course/exercises.md
      - course/*.md
  - Guides:
      - guides/setup.md
      - guides/checking.md
      - guides/own-shaders.md
      - guides/own-ops.md
      - guides/traces.md
      - guides/vulkan.md
      - guides/add.md
      - guides/cpu.md
      - guides/*.md
  - Results:
      - results/gpu.md
      - results/emulated.md
      - results/shapes.md
      - results/linear.md
      - results/attention.md
      - results/model.md
      - results/findings.md
      - results/chips.md
      - results/*.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - reference/docstrings.md
      - reference/rungs.md
      - reference/*.md

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  custom_dir: website/theme
  font: false # the reader's own fonts, so that no page makes a request to another host
  icon:
    logo: material/stairs-up
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - navigation.top
    - search.highlight
    - toc.integrate # which leaves the width that a listing needs
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Switch to the dark theme }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Switch to the light theme }
extra_css: [style.css]

markdown_extensions:
  - md_in_html
  - tables
  - toc:
      permalink: true
      toc_depth: 3
      # GitHub's rule for anchors, so that one link works both there and here
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }
  - pymdownx.arithmatex: { generic: true, inline_syntax: [dollar], block_syntax: [dollar] }
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_style: numpy
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

hooks:
  - website/docstrings.py
  - website/figures.py
  - website/formulas.py
  - website/navigation.py
  - website/sources.py
