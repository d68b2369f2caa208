site_name: cagl-bench
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
use_directory_urls: false
strict: true
validation:
  links:
    anchors: warn
    unrecognized_links: warn
    absolute_links: warn
  nav:
    omitted_files: warn
not_in_nav: /results/*/*.md
nav:
  - README.md
  - docs/tutorial.md
  - docs/glossary.md
  - Your data:
      - docs/audit.md
      - docs/own-data.md
      - docs/photographs.md
      - docs/rows.md
      - docs/predict.md
  - Comparing algorithms:
      - docs/sweeps.md
      - docs/fair-comparison.md
      - docs/results.md
      - docs/report.md
      - docs/analysis.md
      - docs/slurm.md
      - docs/plugins.md
      - docs/from-domainbed.md
  - Benchmarks:
      - docs/leaderboard.md
      - docs/group-robustness.md
      - docs/context-bias.md
      - docs/domain-generalization.md
      - docs/synthetic-to-real.md
      - docs/performance.md
      - results/README.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/algorithms.md
      - docs/reference/datasets.md
      - docs/reference/sweeps.md
      - docs/reference/api.md
      - docs/reference/format.md
  - Development:
      - CONTRIBUTING.md
      - CHANGELOG.md
      - docs/architecture.md
