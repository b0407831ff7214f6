"""From a t-test and a profile to a bound: the SNR, certification, and the order that is left."""
