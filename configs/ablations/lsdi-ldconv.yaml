# Why YOLO-LSDI trails YOLO11n on a short schedule: its LDConv, taken out or changed.
base: [neu, models/lsdi, {trainer.max_epochs: 10, trainer.check_val_every_n_epoch: 10}]
variants:
  YOLO-LSDI: {}
  without LDConv: {model.backbone.downsample: conv, model.neck.downsample: conv}
  fixed offsets: {model.backbone.downsample.offset_lr: 0.0, model.neck.downsample.offset_lr: 0.0}
  nine taps: {model.backbone.downsample.taps: 9, model.neck.downsample.taps: 9}
