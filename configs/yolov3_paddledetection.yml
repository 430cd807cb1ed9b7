# For YOLOv3-DarkNet53 trained with PaddleDetection 2.x or PaddleX 2.x, on data in their VOC layout.
# It predicts what PaddleDetection does. Change any key with -o key=value.

weights: output/yolov3_darknet53_270e_voc
predictions: output/infer.json
classes: dataset/voc/label_list.txt

dataset:
  list: dataset/voc/test.txt  # "image xml" pairs, relative to this list's folder

reader:
  size: [608, 608]
  interpolation: cubic

nms:
  conf_threshold: 0.005
  normalized: true

metric:
  protocol: integral  # PaddleDetection's own default map_type is 11point
