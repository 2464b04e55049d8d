


def hardest_triplets(vectors, labels, margin=0.3):
    squared = (vectors[:, None] - vectors[None]).pow(2).sum(-1)
    distances = squared.sqrt()
    same = labels[:, None] == labels[None]
    furthest_match = (distances * same).max(1).values
    nearest_other = (distances + 1e3 * same).min(1).values
    return (furthest_match - nearest_other + margin).relu().mean()
