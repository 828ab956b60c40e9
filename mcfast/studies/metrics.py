"""What a study measures at each checkpoint."""

# The first columns of a checkpoint's row; `mcfast_kernels.measure` fills the first five. The mean
# return, V and Q at the watched states follow them.
COLUMNS = {
    "q_rmse": "RMS error of Q",
    "q_max_error": "Largest error of Q",
    "v_rmse": "RMS error of V",
    "v_max_error": "Largest error of V",
    "coverage": "Share of pairs with an estimate",
    "regret": "Regret of the greedy policy",
    "wrong_actions": "Actions that are not optimal",
    "off_target_actions": "Actions that are not the target's",
    "policy_changes": "Actions changed since the last checkpoint",
    "steps": "Steps",
    "truncated": "Episodes cut",
}
REGRET, WRONG_ACTIONS, OFF_TARGET_ACTIONS, POLICY_CHANGES, STEPS, TRUNCATED = range(5, 11)
METRICS = COLUMNS | {
    "mean_return": "Estimated mean return",
    "return_error": "Error of the mean return",
}

VALUE_ERRORS = ("q_rmse", "q_max_error", "v_rmse", "v_max_error")
OF_ACTIONS = ("wrong_actions", "off_target_actions")
OF_CONTROL = ("regret", *OF_ACTIONS, "policy_changes")
OF_PREDICTION = ("mean_return", "return_error")
