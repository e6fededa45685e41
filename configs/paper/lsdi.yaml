# The YOLO-LSDI paper's model and recipe, to lay over a data config: --config neu --config paper/lsdi
# The paper states the size, batch, epochs, rate, mosaic, seed and split. The rest is YOLO11's defaults, with SGD.
seed_everything: 0
patience: 100
trainer:
  max_epochs: 500
data:
  image_size: 640
  batch_size: 64
  tile: false
  split: [0.7, 0.2, 0.1]
  augment:
    mosaic: 1.0
    mosaic_off_epochs: 10
    scale: [0.5, 1.5]
    stretch: 0.0
    shift: 0.1
    rotate: 0.0
    quarter_turn: 0.0
    flip_horizontal: 0.5
    flip_vertical: 0.0
    hue: 0.015
    saturation: 0.7
    brightness: 0.4
    contrast: 0.0
    noise: 0.0
    erase: 0.0
    min_visible: 0.1
    start_size: 1.0
model:
  backbone: {name: yolo11, scale: n, downsample: {name: ldconv, taps: 6, offset_lr: 1.0}, stage: c3k2, pool: amsppf, attention: dsam}
  neck: {name: pan, fuse: c3k2, downsample: {name: ldconv, taps: 6, offset_lr: 1.0}, join: concat, width: null, stride4: false}
  head: {name: yolo11, start: reference, box_width: null}
  attach: null
  box_loss: {name: inner_ciou, ratio: 0.7}
  loss_gains: [7.5, 0.5, 1.5]
  assigner: {top_k: 10, score_power: 0.5, overlap_power: 6.0, min_side: 0.0}
  optimizer: sgd
  lr: 0.01
  momentum: 0.937
  weight_decay: 0.0005
  backbone_lr: 1.0
  nominal_batch: 64
  schedule: {warmup_epochs: 3, hold: 0.0, final: 0.01, by_epoch: true, warmup_bias_lr: 0.1, warmup_momentum: 0.8}
  ema: {decay: 0.9999}
  nms_iou: 0.7
  vote_iou: null
  max_detections: 300
