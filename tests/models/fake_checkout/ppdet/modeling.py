import numpy as np
import paddle


class MultiClassNMS:
    def __init__(self, keep_top_k):
        self.keep_top_k = keep_top_k


class Recital(paddle.nn.Layer):
    """Gives the rows that its checkpoint holds, with the input's mean and width as a last one."""

    def __init__(self, nms, pretrained=None):
        assert not pretrained
        self.nms, self.rows = MultiClassNMS(**nms), paddle.Tensor(np.zeros((2, 6), np.float32))

    def state_dict(self):
        return {"rows": self.rows}

    def __call__(self, inputs):
        images, tables = inputs["image"].numpy(), []
        for image in images:
            last = [1, 0.125, 0, 0, image.shape[2], image.mean()]
            tables.append(np.vstack([self.rows.numpy(), last])[: self.nms.keep_top_k])
        return {"bbox": np.vstack(tables), "bbox_num": np.array(list(map(len, tables)))}
