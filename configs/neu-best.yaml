# The most accurate model that we have found for NEU-DET: a pretrained ConvNeXt-atto. Its weights are downloaded once.
data:
  preset: neu-det
  classes: [crazing, inclusion, patches, pitted_surface, rolled-in_scale, scratches]
  image_size: 224
  batch_size: 16
  augment: {scale: [0.65, 1.45], shift: 0.12, mosaic: 0.5, mosaic_off_epochs: 5}
model:
  backbone: {name: timm, model: convnext_atto.d2_in1k, pool: amsppf, width: 192, drop_path: 0.1}
  neck: {name: pan, width: 64}
  backbone_lr: 0.2
trainer: {max_epochs: 42, check_val_every_n_epoch: 7}
