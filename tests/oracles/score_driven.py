"""The ensemble's equations in plain Python, with arch's skewed t density."""

import math

import numpy as np
from arch.univariate import SkewStudent
from scipy.special import softmax

RANGE_PER_RETURN_SURPRISE = 0.3


def compute_log_density(parameters, prefix, shock, volatility):
    shape = np.array([parameters[f"{prefix}nu"], parameters.get(f"{prefix}lambda", 0)])
    return SkewStudent().loglikelihood(shape, np.array([shock]), np.array([volatility**2]))


def sum_impacts(parameters, prefix, component, surprises):
    names = (f"{prefix}{letter}_{component}" for letter in "abg")
    return np.dot([parameters.get(name, 0) for name in names], surprises)


def filter_score_driven(parameters, returns, ranges):
    """Return the mean, the season and the volatility of each bar. The scores are numerical."""
    slow = fast = (parameters.get("h0", parameters["omega"]) - parameters["omega"]) / 2
    last_shock = shock_sum = 0.0
    seasons = [0.0] * 7
    history = []
    step = 1e-5
    for bar, (log_return, range_volatility) in enumerate(zip(returns, ranges, strict=True)):
        season = seasons[bar % 7]
        volatility = math.exp(parameters["omega"] + slow + fast + season)
        mean = parameters["mu"] + parameters["rho_fast"] * last_shock
        mean += parameters["rho_slow"] * shock_sum
        history.append((mean, season, volatility))
        shock = log_return - mean
        scale_score, location_score = (
            (
                compute_log_density(parameters, "", shock + shift, volatility * math.exp(growth))
                - compute_log_density(parameters, "", shock - shift, volatility / math.exp(growth))
            )
            / (2 * step)
            for shift, growth in ((0, step), (step * volatility, 0))
        )
        range_surprise = RANGE_PER_RETURN_SURPRISE * scale_score
        if range_volatility > 0:
            log_ratio = math.log(range_volatility / volatility) - parameters["offset"]
            range_surprise = np.clip(log_ratio, -1.5, 1.5)
        surprises = (scale_score, location_score, range_surprise)
        slow = parameters["phi_slow"] * slow + sum_impacts(parameters, "", "slow", surprises)
        fast = parameters["phi_fast"] * fast + sum_impacts(parameters, "", "fast", surprises)
        seasons[bar % 7] = 0.995 * season + parameters["weekly"] * range_surprise
        last_shock = shock
        shock_sum = 0.92 * shock_sum + shock
    return np.array(history).T


def filter_threshold(parameters, prefix, power, shocks, ranges):
    """Return the volatility of each bar, given `shocks` and `ranges` with no season."""
    omega = parameters[f"{prefix}omega"]
    nu = parameters[f"{prefix}nu"]
    mean_magnitude = -2 * SkewStudent().partial_moment(1, 0, [nu, 0])
    signed_moment = parameters[f"{prefix}lambda"] * (3 - 4 * mean_magnitude**2)
    slow = math.exp(power * (parameters.get("h0", omega) - omega) / 2)
    level = slow**2
    volatilities = []
    for shock, range_volatility in zip(shocks, ranges, strict=True):
        volatility = math.exp(omega) * level ** (1 / power)
        volatilities.append(volatility)
        z = shock / volatility
        size_surprise = abs(z) / mean_magnitude - 1 if power == 1 else z * z - 1
        sign_surprise = -z / mean_magnitude if power == 1 else signed_moment - z * abs(z)
        range_surprise = RANGE_PER_RETURN_SURPRISE * size_surprise
        if range_volatility > 0:
            log_ratio = math.log(range_volatility / volatility) - parameters[f"{prefix}offset"]
            range_surprise = math.expm1(power * np.clip(log_ratio, -1.5, 1.5))
        surprises = level * np.array([size_surprise, sign_surprise, range_surprise])
        fast = parameters[f"{prefix}phi_fast"] * (level - slow)
        slow = 1 + parameters[f"{prefix}phi_slow"] * (slow - 1)
        slow += sum_impacts(parameters, prefix, "slow", surprises)
        level = max(slow + fast + sum_impacts(parameters, prefix, "fast", surprises), 0.3 * slow)
    return np.array(volatilities)


def compute_ensemble_log_densities(parameters, returns, ranges):
    """Return the log density of each of `returns` under the mixture of the three members."""
    means, seasons, score_volatilities = filter_score_driven(parameters, returns, ranges)
    shocks = returns - means
    factors = np.exp(seasons)
    volatilities = {"": score_volatilities}
    for prefix, power in (("tarch_", 1), ("gjr_", 2)):
        inputs = (shocks / factors, ranges / factors)
        volatilities[prefix] = factors * filter_threshold(parameters, prefix, power, *inputs)
    scores = np.zeros(3)
    log_densities = []
    for bar, shock in enumerate(shocks):
        member_log_densities = np.array(
            [
                compute_log_density(parameters, prefix, shock, values[bar])
                for prefix, values in volatilities.items()
            ]
        )
        log_densities.append(math.log(softmax(scores) @ np.exp(member_log_densities)))
        scores = 0.99 * scores + member_log_densities
    return np.array(log_densities)
