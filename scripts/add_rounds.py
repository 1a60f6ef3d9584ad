"""Give a trained MTS-CSNet more rounds, to train on from: python scripts/add_rounds.py WEIGHTS ROUNDS OUTPUT

Each new refiner is a copy of the last with a head of zeros, so it has learnt features and changes nothing yet.
"""

import copy
import sys

from mtsnet_arch import load_network, save_network

if __name__ == "__main__":
    weights, rounds, output = sys.argv[1:]
    network = load_network(weights)
    while len(network.refiners()) < int(rounds):
        network.later_refiners.append(copy.deepcopy(network.refiners()[-1]))
        for parameter in network.later_refiners[-1].head.parameters():
            parameter.data.zero_()
    save_network(network, output)
