# fairseq-hydra-train --config-dir examples/hydra --config-name vae_seq2seq_tiny \
#     task.data=DATA checkpoint.save_dir=CHECKPOINTS

hydra:
  run:
    dir: .  # keeps the working directory, so that relative paths resolve
  output_subdir: null

common:
  user_dir: vmt_fairseq

task:
  _name: variational_translation
  data: ???

model:
  _name: vae_seq2seq_tiny

criterion:
  _name: variational_elbo

optimizer:
  _name: muon

lr_scheduler:
  _name: decay_to_zero

optimization:
  lr: [0.02]
  max_update: 4000

dataset:
  max_tokens: 600
  validate_interval: 5

checkpoint:
  save_interval: 5
  no_epoch_checkpoints: true
  best_checkpoint_metric: bleu
  maximize_best_checkpoint_metric: true
