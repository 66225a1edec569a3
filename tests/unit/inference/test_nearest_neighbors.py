import torch

from vmt_fairseq.inference.nearest_neighbors import find_neighbors


def test_blockwise_neighbors_equal_those_of_the_full_matrix():
    torch.manual_seed(0)
    first, second = (torch.nn.functional.normalize(torch.randn(n, 8)) for n in (4100, 2050))
    matrix = first @ second.T
    for neighbors, cosines in zip(
        find_neighbors(first, second, 4), (matrix, matrix.T), strict=True
    ):
        torch.testing.assert_close(neighbors.cosines, cosines.topk(4).values)
        torch.testing.assert_close(cosines.gather(1, neighbors.indices), neighbors.cosines)
