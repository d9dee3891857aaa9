model:
  class_path: stored_passages.StoredJudgeModule
data:
  class_path: stored_passages.StoredPassagePools
  init_args: {size: 3}
