import pytest
import torch

from mtsnet_arch.errors import InputError
from mtsnet_arch.soap import LONGEST_AXIS, SOAP


def descend(build, shapes, steps=12, seeds=None):
    """Each parameter sees its own stream of gradients."""
    parameters = [torch.ones(shape, dtype=torch.float64) for shape in shapes]
    generators = [torch.Generator().manual_seed(seed) for seed in seeds or range(len(shapes))]
    optimiser = build(parameters)
    for _ in range(steps):
        for parameter, generator in zip(parameters, generators, strict=True):
            parameter.grad = torch.randn(parameter.shape, generator=generator, dtype=torch.float64)
        optimiser.step()
    return parameters


def test_with_no_axis_to_rotate_it_is_adamw():
    shapes, settings = [(), (7,), (LONGEST_AXIS + 1, 1)], {"lr": 0.1, "betas": (0.9, 0.95), "weight_decay": 0.1}
    ours = descend(lambda parameters: SOAP(parameters, **settings), shapes)
    torch.testing.assert_close(ours, descend(lambda parameters: torch.optim.AdamW(parameters, **settings), shapes))


def test_a_tensor_steps_in_a_stack_as_it_does_alone():
    together = descend(lambda parameters: SOAP(parameters, 0.1), [(3, 4, 2)] * 3)
    alone = [descend(lambda parameters: SOAP(parameters, 0.1), [(3, 4, 2)], seeds=[seed])[0] for seed in range(3)]
    torch.testing.assert_close(together, alone)


def test_a_matrix_follows_the_papers_algorithm():
    (ours,) = descend(lambda parameters: SOAP(parameters, 0.1, interval=1), [(5, 5)])
    generator = torch.Generator().manual_seed(0)
    weight = torch.ones(5, 5, dtype=torch.float64)
    mean = square = by_rows = by_columns = 0
    left = right = torch.eye(5, dtype=torch.float64)
    for step in range(1, 13):
        grad = torch.randn(5, 5, generator=generator, dtype=torch.float64)
        mean, square = 0.9 * mean + 0.1 * grad, 0.95 * square + 0.05 * (left.T @ grad @ right) ** 2
        rotated = left.T @ mean @ right / (1 - 0.9**step) / ((square / (1 - 0.95**step)).sqrt() + 1e-8)
        weight -= 0.1 * left @ rotated @ right.T
        by_rows, by_columns = 0.95 * by_rows + 0.05 * grad @ grad.T, 0.95 * by_columns + 0.05 * grad.T @ grad
        left, right = torch.linalg.eigh(by_rows).eigenvectors, torch.linalg.eigh(by_columns).eigenvectors
    torch.testing.assert_close(ours, weight)


def test_a_parameter_without_a_gradient_stays_and_joins_in_later():
    early, late = torch.ones(3, 3), torch.ones(3, 3)
    optimiser = SOAP([early, late], 0.1)
    early.grad = torch.eye(3)
    optimiser.step()
    assert torch.equal(late, torch.ones(3, 3))
    late.grad = torch.eye(3)
    optimiser.step()
    torch.testing.assert_close(late, 1 - 0.1 * torch.eye(3))


def test_an_interval_of_zero_is_refused():
    with pytest.raises(InputError, match="interval"):
        SOAP([torch.ones(1)], 0.1, interval=0)
