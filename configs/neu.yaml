# YOLO-LSDI on NEU-DET. Without --data.root, the set is downloaded once.
# LDConv has nine taps here, which learn sooner than the six of models/lsdi.
data:
  preset: neu-det
  classes: [crazing, inclusion, patches, pitted_surface, rolled-in_scale, scratches]
  image_size: 224
  batch_size: 16
  augment: {mosaic: 0.5, mosaic_off_epochs: 10} # so a run of ten epochs has none
model:
  backbone: {name: yolo11, downsample: {name: ldconv, taps: 9}, pool: amsppf, attention: dsam}
  neck: {name: pan, downsample: {name: ldconv, taps: 9}}
  box_loss: inner_ciou
trainer:
  max_epochs: 50
