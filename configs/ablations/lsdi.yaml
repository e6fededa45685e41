# Table 1 of the YOLO-LSDI paper: each of its four changes alone, then together.
# Every row names all four, so `--base neu` gives the same table on our own, much shorter recipe.
base: [neu, paper/lsdi]
variants:
  1 YOLO11n: &plain
    model.backbone.pool: sppf
    model.backbone.attention: psa
    model.backbone.downsample: conv
    model.neck.downsample: conv
    model.box_loss: ciou
  2 AMSPPF: [*plain, &amsppf {model.backbone.pool: amsppf}]
  3 DSAM: [*plain, &dsam {model.backbone.attention: dsam}]
  4 LDConv:
    - *plain
    - &ldconv
      model.backbone.downsample: {name: ldconv, taps: 6, offset_lr: 1.0}
      model.neck.downsample: {name: ldconv, taps: 6, offset_lr: 1.0}
  5 Inner-CIoU: [*plain, &inner {model.box_loss: inner_ciou}]
  6 AMSPPF + DSAM + LDConv: [*plain, *amsppf, *dsam, *ldconv]
  7 AMSPPF + DSAM + Inner-CIoU: [*plain, *amsppf, *dsam, *inner]
  8 AMSPPF + LDConv + Inner-CIoU: [*plain, *amsppf, *ldconv, *inner]
  9 DSAM + LDConv + Inner-CIoU: [*plain, *dsam, *ldconv, *inner]
  10 YOLO-LSDI: [*amsppf, *dsam, *ldconv, *inner]
