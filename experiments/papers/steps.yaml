# The steps that experiments refer to. Each has one run directory, shared by all experiments with the same --out.
#   recipe:  fit and test RECIPE_CORPUS (or the packaged RECIPE) with the overrides `flags`; `train: false` only tests
#   pruner:  the step whose model is used as data.pruner
#   like:    a copy of another step with some keys replaced; if only `encoder` is, it resolves to that step with
#            --encoder, as do the copies below in a scaled-down run
#   method:  a `summarize` method, or the import path of a function that returns a System; called with `options`
#   metric:  select the record's candidate with the highest score by this reference-free metric
#   tune:    with `method`, tune the sentence count on the validation split; `{length}` in a row label shows the result
#   controls: with a re-ranking `method`, also score the baselines and oracles on the records' candidates
#   small:   whether to apply the `small` overlay; by default, --corpus, --encoder and --limit apply it to packaged
#            recipes only
#   encoder: `false` ignores --encoder, for a recipe without an encoder
#   with_encoder: replaces the step if --encoder is set; a step with no other key is skipped without --encoder
#   untrained: the step whose recipe, flags and --set settings are tested without training
#   generate: the step whose trained generator writes pools with the `options` of `sumpick generate`, for the validation
#            and test splits and for the training documents that it has not seen
#   pools:   with `recipe` or `method`, the `generate` step whose pools are the corpus
#   control: a baseline or oracle scored by the step `of`; `origin` falls back to `first` if it is missing

lead-1: {method: lead, options: {sentences: 1}}
lead-2: {method: lead, options: {sentences: 2}}
lead-3: {method: lead, options: {sentences: 3}}
textrank: {method: textrank, options: {sentences: 3}}
lexrank: {method: lexrank, options: {sentences: 3}}
pacsum: {method: pacsum, options: {sentences: 3}}
coverage-free: {method: coverage}

bertsum: {recipe: bertsum}
bertsum-unblocked: {control: pruner, of: csss}
matchsum: {recipe: matchsum, pruner: bertsum}
coverage: {recipe: coverage}
light: {recipe: coverage_light, small: false, encoder: false}
oracle-greedy: {control: oracle_greedy, of: bertsum}

csss-unsupervised: {recipe: csss_unsupervised, train: false}
csss-unsupervised-roberta: {like: csss-unsupervised, encoder: FacebookAI/roberta-base}
csss-unsupervised-tie: {control: oracle_tie, of: csss-unsupervised}
csss-lead: {recipe: csss}
csss-lead-tie: {control: oracle_tie, of: csss-lead}
csss-untrained: {recipe: csss, pruner: bertsum, train: false}
csss-untrained-tie: {control: oracle_tie, of: csss-untrained}
csss: {recipe: csss, pruner: bertsum}
csss-roberta: {like: csss, encoder: FacebookAI/roberta-base}
csss-m3: {recipe: csss, pruner: bertsum, flags: {data.m: 3}}
csss-m4: {recipe: csss, pruner: bertsum, flags: {data.m: 4}}
csss-m5: {recipe: csss, pruner: bertsum, flags: {data.m: 5}}
csss-tie: {control: oracle_tie, of: csss}
csss-max: {control: oracle_max, of: csss}

csss-light: {recipe: csss, pruner: light}
csss-light-untrained: {recipe: csss, pruner: light, train: false}
csss-light-pairs: {recipe: csss, pruner: light, flags: {model.objective: pairs}}
csss-light-random: {control: random_pair, of: csss-light}
csss-light-tie: {control: oracle_tie, of: csss-light}
csss-light-max: {control: oracle_max, of: csss-light}
matchsum-light: {recipe: matchsum, pruner: light}

simcls: {recipe: simcls}
simcls-untrained: {recipe: simcls, train: false}
origin: {control: origin, of: simcls}
first: {control: first, of: simcls}
random: {control: random, of: simcls}
consensus: {control: consensus, of: simcls}
mbr: {method: mbr}
fuse: {method: fuse}
rerank-shipped: {control: rerank, of: simcls}
rerank: {recipe: rerank, small: false, encoder: false}
simcls-min: {control: oracle_min, of: simcls}
simcls-max: {control: oracle_max, of: simcls}
