"""Searches the optimiser's settings with Ray Tune, on fold 9 only. Copy this file to search any others.

python sweeps/search.py --data DIR --preset cpu --trials 20
python sweeps/ablations.py --data DIR --preset cpu --base ~/ecgclip-runs/recipes/search-cpu.json
"""

from sweeps.api import Choice, Preset, Range, Search, main


def search(preset: Preset) -> Search:
    rate = preset.recipe.train.learning_rate
    return Search(
        "search",
        base=preset.recipe,
        space={
            "train.learning_rate": Range(rate / 10, rate * 10, log=True),
            "train.weight_decay": Range(0.001, 0.5, log=True),
            "loss.temperature": Choice(0.03, 0.07, 0.2),
        },
        trials=8 if preset.name == "demo" else 20,
    )


if __name__ == "__main__":
    main(search)
