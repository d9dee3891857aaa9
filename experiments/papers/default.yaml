title: The default summarizer beside lead baselines, on sixteen corpora (--corpus is their parent directory)
steps:
  prose-2: {method: sumpick.experiments.prose_lead.create_prose_lead, options: {sentences: 2}}
sections:
  - recipes: cnn_cased
    rows: &rows
      lead-3: Lead-3
      coverage-free: Coverage, pretrained
  - {recipes: xsum, rows: *rows}
  - {recipes: tifu, rows: *rows}
  - {recipes: reddit_pools, rows: *rows}
  - {recipes: scitldr, rows: *rows}
  - {recipes: scisummnet, rows: *rows}
  - {recipes: qmsum, rows: *rows}
  - {recipes: orangesum_fr, rows: *rows}
  - {recipes: wikilead_de, rows: *rows}
  - {recipes: ectsum, rows: *rows}
  - {recipes: dialogsum, rows: *rows}
  - {recipes: multinews, rows: *rows}
  - recipes: readmes
    markup: markdown
    rows: &markdown_rows
      prose-2: First two sentences of prose
      lead-3: Lead-3
      coverage-free: Coverage, pretrained
  - {recipes: doc_pages, markup: markdown, rows: *markdown_rows}
  - {recipes: blog_posts, markup: markdown, rows: *markdown_rows}
  - {recipes: proposals, markup: markdown, rows: *markdown_rows}
