"""Which operators a program may hold: those that only compute, in floating point."""

from collections.abc import Iterable

from ppdet_eval.errors import InputError, some_of
from ppdet_eval.graph.operators import Graph

# Whatever loads, saves, prints, communicates, calls Python or reads raw memory is left out.
_COMPUTING_KINDS = """
    abs acos acosh add add_n add_n_array add_position_encoding addmm affine_channel affine_grid all
    allclose amax amin anchor_generator angle any arange argmax argmin argsort array_length
    array_pop array_read array_to_tensor array_write as_complex as_real asin asinh assert assign
    assign_array assign_out assign_value atan atan2 atanh baddbmm batch_norm bernoulli
    bicubic_interp bilinear bilinear_interp bincount bipartite_match bitwise_and bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor bmm box_clip box_coder broadcast_tensors
    cast ceil celu channel_shuffle cholesky clip clip_by_norm collect_fpn_proposals combine complex
    concat conj conv2d conv2d_transpose conv2d_transpose_bias conv3d conv3d_transpose copy_to
    copysign correlation cos cosh create_array create_array_like crop cross cummax cummin cumprod
    cumsum deformable_conv depthwise_conv2d depthwise_conv2d_bias depthwise_conv2d_transpose det
    diag diag_embed diagonal digamma dist distribute_fpn_proposals divide dot dropout eig eigh
    einsum elementwise_pow elu embedding empty empty_like equal equal_all erf erfinv exp expand
    expand_as expm1 eye fc fft_c2c fft_c2r fft_r2c fill fill_diagonal fill_diagonal_tensor
    flash_attn flatten flip floor floor_divide fmax fmin fold frobenius_norm full
    full_batch_size_like full_int_array full_like full_with_tensor gather gather_nd gaussian gelu
    generate_proposals greater_equal greater_than grid_sample group_norm gumbel_softmax hardshrink
    hardsigmoid hardswish hardtanh heaviside histogram if imag increment index_add
    index_elementwise_get index_elementwise_put index_elementwise_put_with_tensor index_put
    index_sample index_select index_select_strided instance_norm interp_antialias inverse is_empty
    isclose isfinite isinf isnan kron kthvalue l1_norm layer_norm leaky_relu legacy_bilinear_interp
    legacy_expand legacy_generate_proposals legacy_matmul legacy_nearest_interp legacy_reshape lerp
    less_equal less_than lgamma linear_interp linear_v2 linspace lod_array_length log log10 log1p
    log2 log_softmax logcumsumexp logical_and logical_not logical_or logical_xor logit logsigmoid
    logspace logsumexp lp_pool2d lrn masked_fill masked_select matmul matmul_with_flatten matrix_nms
    matrix_power max max_pool2d_with_index max_pool3d_with_index max_with_index maximum maxout mean
    mean_all median memcpy memcpy_d2h memcpy_h2d memory_efficient_attention meshgrid min
    min_with_index minimum mish mode multi_dot multiclass_nms multiclass_nms3 multiplex multiply mv
    nanmedian nansum nearest_interp nextafter nms nonzero norm not_equal numel one_hot ones
    ones_like p_norm pad pad3d pixel_shuffle pixel_unshuffle pool2d pool3d pow prelu prior_box prod
    psroi_pool put_along_axis qr randint randperm range_v2 real reciprocal relu relu6 remainder
    renorm repeat_interleave repeat_interleave_with_tensor_index reshape reverse rint rms_norm rnn
    roi_align roi_pool roll round rrelu rsqrt scale scatter scatter_nd_add searchsorted segment_pool
    select_input select_output selu sequence_mask set_value set_value_with_tensor shape shape64
    shape_broadcast share_data shuffle_channel sigmoid sign silu sin sinh slice slice_array
    slice_array_dense soft_relu softmax softplus softshrink softsign solve spectral_norm split
    split_with_num sqrt square squared_l2_norm squeeze stack stanh std strided_slice subtract sum
    svd swiglu swish sync_batch_norm take_along_axis tan tanh tanh_shrink temporal_shift
    tensor_to_array thresholded_relu tile topk trace transpose tril tril_indices trilinear_interp
    triu triu_indices trunc trunc_divide unbind unfold uniform unique unique_consecutive unpool
    unsqueeze unstack var variance view_shape where while yield yolo_box zeros zeros_like
"""
_ALLOWED = frozenset(_COMPUTING_KINDS.split())


def vet(graph: Graph) -> None:
    kinds = {inner.kind for operator in graph.operators for inner in operator.walk()}
    refuse_quantised(kinds)
    if refused := sorted(kind for kind in kinds if kind.removesuffix("_") not in _ALLOWED):
        raise InputError(
            f"it holds operators that are not known to only compute ({_listed(refused)}). A model "
            "may not touch files, print, communicate or call Python. Export it without them."
        )
    if any(graph.types[value].dtype == "int8" for value in graph.weights.values()):
        raise _quantised("int8 weights")


def refuse_quantised(kinds: Iterable[str]) -> None:
    """Paddle only simulates these operators, so its figures would not be the deployed model's."""
    if found := sorted({kind for kind in kinds if "quantize" in kind}):
        raise _quantised(_listed(found))


def _quantised(evidence: str) -> InputError:
    return InputError(
        f"it is a quantised model ({evidence}), whose results depend on the runtime that it is "
        "deployed on. Test the float32 export, or score that runtime's saved predictions."
    )


def _listed(kinds: Iterable[str]) -> str:
    return some_of(ascii(kind[:60])[1:-1] for kind in kinds)
