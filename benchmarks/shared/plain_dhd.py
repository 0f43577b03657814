"""DHD transcribed from its equations with no regard for speed, on a `DHD` head's weights.

The tests hold the real head against it, and the training benchmark uses it as the baseline.
"""

import math

import torch
from torch.nn import functional


def ranks(x):
    """Eq. 18 for (B, n), with the gradient of a normal CDF fitted to each sample."""
    exact = (x.argsort().argsort() + 1) / (x.shape[1] + 1)
    z = (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
    smooth = (1 + torch.erf(z / math.sqrt(2))) / 2
    return exact + smooth - smooth.detach()


def dense_log_copula(first, second):
    """Eq. 19-23 with an n x n kernel matrix for each sample."""
    n = first.shape[1]
    bandwidth = 1.06 / 0.5 * n ** (-1 / 5)
    kernel_u, kernel_v = (
        torch.exp(-0.5 * ((u[:, :, None] - u[:, None]) / bandwidth) ** 2)
        for u in (ranks(first), ranks(second))
    )
    f_u, f_v = kernel_u.sum(2) / (n * bandwidth), kernel_v.sum(2) / (n * bandwidth)
    f_uv = (kernel_u * kernel_v).sum(2) / (n * bandwidth**2)
    return torch.log(f_uv / (f_u * f_v)).mean()


def dense_log_copula_by_sample(first, second):
    """The same, a sample at a time: faster on a CPU, whose cache then holds the matrices."""
    samples = zip(first.split(1), second.split(1), strict=True)
    return torch.stack([dense_log_copula(x, y) for x, y in samples]).mean()


def attention(layer, feature, text, options):
    """Attention logits (B, h, N) and values (N, h, n / h)."""
    text = layer.scaler(text)
    query, keys, values = (
        x.unflatten(1, (options.attention_heads, -1))
        for x in (layer.query(feature), layer.key(text), layer.value(text))
    )
    return torch.einsum("bhd,whd->bhw", query, keys) / math.sqrt(keys.shape[2]), values


def first_step(layer, feature, text, options):
    logits, values = attention(layer, feature, text, options)
    attended = torch.einsum("bhw,whd->bhd", logits.softmax(2), values).flatten(1)
    return logits.mean(1) / options.temperature, attended


def second_step(layer, context, feature, text, options):
    logits, values = attention(layer, context, text, options)
    products = torch.einsum("bhd,whd->bhw", feature.view(len(feature), *values.shape[1:]), values)
    scale = math.sqrt(values.shape[2]) * options.second_temperature
    return (logits.softmax(2) * products).sum(1) / scale


def forward(head, features):
    """`s_c, s_o, a_c|o, a_o|c`, and `Fd, Fo` before dropout."""
    options, g_c, g_o = head.options, head.condition_embeddings, head.object_embeddings
    frames = head.project(head.standardize(features))
    ap = frames.mean(1)
    motion = 0
    if frames.shape[1] > 1:
        kernel = head.convolution.weight.flip(0).permute(2, 1, 0)  # (out, in, taps), oldest first
        padded = functional.pad((frames - ap[:, None]).mT, (kernel.shape[2] - 1, 0))
        motion = functional.conv1d(padded, kernel).max(2).values
    clean_fd = head.condition_mlp(head.condition_norm(ap + motion))
    clean_fo = head.object_mlp(head.object_norm((ap[:, None] + frames).mean(1)))
    fd, fo = head.dropout(clean_fd), head.dropout(clean_fo)

    s_c, d_c = first_step(head.condition_attention, fd, g_c, options)
    s_o, d_o = first_step(head.object_attention, fo, g_o, options)
    fc_prime, fo_prime = (
        f + context.mlp(context.norm(f + d @ context.mix.weight.T))
        for f, d, context in ((fd, d_c, head.condition_context), (fo, d_o, head.object_context))
    )
    a_o = second_step(head.object_attention, fc_prime, fo, g_o, options)
    a_c = second_step(head.condition_attention, fo_prime, fd, g_c, options)
    return s_c, s_o, a_c, a_o, clean_fd, clean_fo


def loss(head, features, condition, obj, copula=dense_log_copula):
    """Eq. 24, and the loss over seen pairs."""
    s_c, s_o, a_c, a_o, fd, fo = forward(head, features)
    options, cross_entropy = head.options, functional.cross_entropy
    l_pair = sum(
        weight
        * cross_entropy(
            (c[:, :, None] + o[:, None]).masked_fill(~head.seen, -torch.inf).flatten(1),
            condition * o.shape[1] + obj,
        )
        for c, o, weight in ((s_c, a_o, options.alpha), (a_c, s_o, options.beta * options.sigma))
        if options.pair_weight
    )
    s_c, a_c = (x - options.unseen_margin * ~head.seen[:, obj].T for x in (s_c, a_c))
    s_o, a_o = (x - options.unseen_margin * ~head.seen[condition] for x in (s_o, a_o))
    l_con, l_ccd = cross_entropy(s_c, condition), cross_entropy(a_c, condition)
    l_obj, l_ocd = cross_entropy(s_o, obj), cross_entropy(a_o, obj)
    delta = 1 / (1 + options.beta) if options.delta is None else options.delta
    l_ort = copula(fd, fo) * (-1 if options.copula_sign == "printed" else 1)
    return (
        (l_con + options.alpha * l_ocd)
        + options.beta * (l_obj + options.sigma * l_ccd)
        + delta * l_ort
        + options.pair_weight * l_pair
    )


def pair_scores(head, features):
    """The logarithm of Eq. 25, (B, C, O)."""
    s_c, s_o, a_c, a_o, *_ = forward(head, features)
    p_c, q_c = s_c.softmax(1)[:, :, None], a_c.softmax(1)[:, :, None]
    p_o, q_o = s_o.softmax(1)[:, None], a_o.softmax(1)[:, None]
    eps_terms = head.options.eps_condition * p_c + head.options.eps_object * p_o
    return torch.log((p_c * q_o + p_o * q_c) / 2 + eps_terms)
