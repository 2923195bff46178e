"""Every threshold of a fit. Generated systems and the recordings in docs/results.md guided them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """An *error* is a share of the motion. A *penalty* divides what a term gains in selection."""

    # The data.
    steps_per_entry: int = 10  # The fewest steps, for each entry of the state and the action.
    validation: float = 0.15  # The share that is held out.
    rate_spans: tuple[int, ...] = (1, 8, 32)  # Steps over which velocities must add up to motion,
    rate_mismatch: float = 0.5  # to within this share of it, for a state to count as mechanical.
    derived_weight: float = 1e-4  # Of a velocity that was only derived from the positions.

    # Going on from an older twin.
    same_dt: float = 1e-3  # The share by which the steps of new data may differ from its own.
    onward_epochs: float = 0.3  # The share of a new network's epochs that an old one gets.

    # The candidate terms. Each group is offered up to a number of coordinates.
    all_waves_up_to: int = 3  # Waves of every sum and difference of angles.
    all_pairs_up_to: int = 4  # Differences of any two coordinates, and masses that vary in lengths.
    chains_up_to: int = 6  # Sums along a chain, as relative angles need.
    all_lags_up_to: int = 16  # Coordinates times actions. Past it, only `few_lags` are offered.
    few_lags: int = 2
    steps_per_lag: int = 4  # A usual episode must be this many times as long as a delay.
    chain_penalty: float = 1.02  # Along a sum or a difference of neighbours.
    pair_penalty: float = 1.3  # Along a difference of other coordinates.
    double_angle_penalty: float = 1.25
    mixed_wave_penalty: float = 1.5  # Along any other sum of angles.
    wave_potential_penalty: float = 2.0  # Of a potential along no joint.
    sine_penalties: tuple[float, float] = (1.1, 1.2)  # Over a cosine's, in V and in M.
    angle_power_penalties: tuple[float, ...] = (2.0, 1.2, 4.0, 4.0)  # Of z to z⁴ in V.
    length_power_penalties: tuple[float, ...] = (1.0, 1.1, 2.0, 2.0)
    own_wave_penalty: float = 3.0  # An inertia that depends on its own angle imitates other terms.
    length_mass_penalties: tuple[float, float] = (2.0, 4.0)  # On another length, and on its own.
    delay_penalties: tuple[float, float] = (1.1, 0.015)  # Of any delay, and for each step of it.
    normal_penalty: float = 1.5  # Of another entry in a gap's normal.
    core_penalty: float = 0.1  # Of a term that every mechanism of a prior's kind has.
    foreign_penalty: float = 6.0  # The factor for a term that none of them has.

    # The first guess, by regression on accelerations.
    guess_penalty: float = 1.25  # Only terms up to this penalty take part.
    guess_rows: int = 30_000  # Steps times coordinates.
    guess_share: float = 0.03  # Of the loss, which a term must remove.
    guess_rounds: int = 3  # Of fixing the scale and choosing terms.
    guess_tolerance: float = 1e-4  # Of the integrator, until the error is known.
    mass_pin: float = 30.0  # The weight that holds the mean diagonal of M in place.
    signal_to_noise: float = 50.0  # In variance, to which changes of velocity are averaged,
    longest_average: int = 32  # over at most this many steps.
    far_turn: tuple[float, float] = (0.3, 0.01)  # Steps count less past this quantile, or rad².
    spike: tuple[float, float] = (0.9, 4.0)  # And past this quantile of jerk, times this factor.
    mass_probes: int = 512  # States at which M must be positive definite.
    mass_shrink: float = 0.95  # The factor on its varying terms, until it is.
    single_steps_above: int = 4  # Coordinates. Longer chains are chaotic within a few steps.
    unexpected_gain: float = 1.25  # By how much a guess must beat one of the expected kind.

    # Multiple shooting.
    precision: float = 1e-5  # A smaller error counts as none. It is the search's finest tolerance.
    exact: float = 1.5e-5  # Below this error, nothing is left to explain.
    coarsest_tolerance: float = 1e-3  # Otherwise the integrator's is a tenth of the error or less.
    solved: float = 2e-5  # The strict error that the integrator may add to a finished twin,
    finest_tolerance: float = 1e-7  # for which its tolerance goes down to this.
    outlier: float = 3.0  # Errors past this many standard deviations count less and less.
    lost: float = 1e3  # The error of a rollout that diverged.
    impact_weight: float = 0.01  # Of a velocity beside an impact, which may be just late.
    gauge_weight: float = 0.2  # Of the pull that holds scales which the motion does not depend on.
    iterations: int = 25
    least_gains: tuple[float, float] = (0.003, 0.2)  # Of an iteration, and of one that is exact.
    free_start_steps: int = 4  # From this length on, a window's start is an unknown too.
    start_iterations: int = 3  # For the starts alone, at each length.
    shortest_window: int = 8
    longest_window: int = 2048
    window_growth: int = 4  # The factor from one length to the next,
    tracking_error: float = 0.06  # while the error is below this,
    tracking_growth: float = 1.5  # or grows by less than this factor, as noise does.
    sample_steps: int = 10_000  # For a guess of two coordinates. It falls with their square,
    fewest_steps: int = 320  # down to this.
    jacobian_entries: int = 4_000_000  # Held at once, and steps times candidates in one search.

    # Selection of terms.
    folds: int = 8
    term_share: float = 0.02  # Of the loss, over the coordinates, which a term must remove.
    loss_floor: float = 0.01  # The share of the loss that a linear model is not trusted to remove.
    drop_share: float = 0.5  # Of what a term must gain to come in, below which it goes out.
    held_out_share: float = 0.25  # Of the same, which it must gain in cross-validation.
    harm: float = 0.2  # The share of its gain in some folds that it may lose in the others.
    tries: int = 6  # Candidates that are cross-validated before a search gives up.
    searches: int = 10
    term_gain: float = 0.002  # Of the error, over the coordinates, which each new term must remove.
    caution: float = 5.0  # The factor on `term_share` after a proposal has failed.

    # Contacts.
    flag_margin: int = 2  # Steps by which a log's flags, and its velocities, may be blurred.
    strong_impact: float = 0.4  # Of the hardest ones. Only such impacts give the first guess.
    least_restitution: float = 0.02
    normal_alignment: float = 0.05  # The weight on a joint's direction being that of the impulse.
    normal_allowance: tuple[float, float] = (2.0, 0.02)  # Its misfit may be this factor, plus this.
    wall_side: int = 3  # Steps over which the slope beside a turn is measured.
    wall_impacts: int = 3  # The fewest sharp turns at one level that make a wall.
    wall_sharpness: float = 3.0  # The factor by which they bend more than their sides.
    wall_roundness: float = 1 / 15  # A smooth turn bends by over 1/8 in each step beside the dip.
    hard_turn: float = 0.3  # Of the hardest ones.
    sharp_share: float = 0.7  # Of the hard turns, which must be sharp.
    action_jump: float = 0.2  # Of its spread, in one step.
    wall_noise: tuple[float, float] = (4.0, 3.0)  # Deviations, for a turn and for the wall's level.
    same_wall: float = 0.8  # The share of flags that two directions have in common.

    # A dropped ball. Heights are shares of their range.
    most_tracks: int = 8
    floor_quantile: float = 0.03
    bounce_grid: tuple[int, int, int] = (40, 16, 4)  # Times of a fall, restitutions, and the best.
    bounce_outliers: tuple[float, ...] = (0.1, 0.03)  # Past which errors count less, in turn.
    bounce_error: float = 0.15  # Of the heights' spread. With more, they are not a ball's.

    # Rigid trees. Lengths are in metres.
    link_length: float = 0.3  # The usual size of a link and of an offset.
    acceleration_noise: float = 0.03  # Of the signal, which the low-pass filter may leave,
    widest_filter: int = 12  # with at most this many steps in half a period of its cut-off.
    velocity_lag: float = 0.15  # Steps. A velocity that lags by more was filtered, and is not used.
    search_rows: int = 48  # For each joint, in the search for the geometry.
    regression_rows: int = 1500
    random_starts: int = 4
    tree_searches: int = 3  # At most, while possible inertias raise a joint's residual
    unbuildable: float = 3.0  # by this factor.
    search_iterations: int = 40
    search_sweeps: int = 4  # Over all changes of one joint.
    search_gain: float = 0.03  # Of one joint's residual, which a change must remove.
    oddity: float = 12.0  # What a branch costs, in the log of the prior.
    least_evidence: float = 5.0  # And what any change must gain.
    alike_gains: float = 0.15  # The share by which gains may differ and yet be equal,
    odd_gains: float = 1.4  # and the factor by which unequal ones must beat them on a real arm.
    file_scale: float = 0.4  # Actions are torques if a file explains them to this logarithm.
    dry_width: float = 0.03  # The first one, as a share of the joint's RMS speed.
    stiffest: float = 6.0  # The fastest decay that dry friction may cause, in a step.
    inertia_weights: tuple[float, float] = (0.3, 4.0)  # Of the prior, without and with a file.
    positive_weight: float = 0.05  # Of the barrier that keeps friction and rotor inertia positive.
    snap: float = 0.003  # The width of the peak in the prior at right angles and equal gains.
    significant: float = 3.0  # Standard deviations that a spring, a bias or a friction must have.
    least_delay: float = 0.15  # Steps.
    tree_windows: tuple[tuple[int, int], ...] = ((12, 1500), (48, 6000))  # Lengths and steps.
    tree_iterations: int = 8
    tree_gain: float = 10.0  # In the log likelihood, of an iteration.
    white: float = 0.6  # What an error is worth, at least, if it is only noise.
    force_growth: float = 1.15  # The factor by which shooting may worsen the forces,
    anchored_share: float = 0.1  # or else its weight beside them.
    drifting: float = 0.015  # An error past which longer windows would then add nothing.
    small_force_error: float = 0.06  # Of the actions, which then leaves no room for a network.
    file_error: float = 0.1  # Of the torques. With more, a file's axes are doubted.
    no_tree: float = 0.3  # With more, "auto" gives the tree up.
    parallel: float = 0.1  # In rad, between the axes of a planar chain.
    tree_first_above: int = 3  # Coordinates. For so many, a sum of terms is slow and seldom right.
    axis_error: float = 0.03  # In rad, of a file's axes and of how its base is mounted.
    wrong_file: float = 2.0  # The factor by which other axes must fit better than a file's.

    # Drag and the force network. On real logs, gains smaller than these come from the quirks of
    # single runs, and cost far more on other kinds of motion.
    first_gain: float = 0.7  # The factor on the validation error, for a part to be kept,
    unseen_gain: float = 0.5  # and on that of a whole run left out.
    glance: tuple[float, float] = (0.2, 0.9)
    """The share of a network's first round that is tried, and the factor that it must gain."""
    later_gain: float = 0.97  # For another round of its training.
    good_enough: float = 2e-4  # An error that needs no such part.
    drag_rounds: int = 6
    network_rounds: int = 3
    drag_units: tuple[int, int] = (8, 48)  # For each coordinate, and in all.
    drag_start: tuple[float, float] = (0.2, 0.1)  # The size of its first weights and linear part.
    force_layers: tuple[int, ...] = (64, 64)
    force_window: int = 16
    force_steps: int = 40_000  # That are linearised.
    force_updates: int = 4000  # Of Adam, in a round.
    polish_work: int = 200_000  # Steps times epochs of L-BFGS, in a later round.
    force_epochs: tuple[int, int] = (10, 300)  # The fewest and the most of each.
    polish_epochs: tuple[int, int] = (10, 60)
    weakest_direction: float = 1e-3  # Of the coefficients, that moves with the weights.
    judged_window: int = 128  # The longest on which a part is judged,
    judged_steps: int = 20_000  # and the most steps.

    # Neural mechanisms.
    neural_hidden: tuple[int, int, int] = (4, 8, 44)  # Gated units: at first, added, and at most.
    neural_rows: int = 2  # Of the mass matrix's factor, for each coordinate.
    neural_drags: tuple[int, int] = (3, 6)  # Units for each coordinate: added, and at most.
    neural_springs: int = 2  # Units for each coordinate.
    neural_most_weights: int = 5000  # The normal equations hold their square.
    neural_faint: float = 0.3  # The size of the first weights of an output.
    neural_sharpness: tuple[float, float] = (5.0, 50.0)  # Of dry friction: the first and the most.
    neural_steps: tuple[int, int] = (6000, 3)  # That are trained on, with so many coordinates.
    neural_window: int = 16  # Steps, for noisy data,
    neural_longest_window: int = 64  # and in the end.
    neural_parts: int = 2  # Of a single step, in each of which the network's slopes are taken.
    neural_decay: float = 1e-3  # The penalty on a squared weight, as a share of the squared errors.
    neural_corrections: int = 3  # Of a step, for the curvature,
    neural_kept: float = 0.85  # until it gains this share of what the slopes promised.
    neural_trust: tuple[float, float] = (0.3, 0.6)  # Shares past which the damping rises and falls.
    neural_leap: float = 4.0  # The factor by which an iteration may raise the largest acceleration.
    neural_patience: tuple[int, float] = (6, 0.93)  # Iterations, and their factor on the error.
    neural_gain: float = 0.85  # The factor on the held-out error, for a larger network to be kept.
    neural_enough: float = 3e-5  # An error that needs no more training.
    neural_work: float = 2e13  # Products in all the normal equations: some minutes on one core.

    # Hidden state in a mechanism.
    hidden_up_to: int = 3  # Coordinates.
    hidden_windows: tuple[int, ...] = (32, 128)  # The first on which errors outgrow the noise,
    hidden_growth: float = 1.5  # by this factor, is where elements are tried.
    hidden_floor: float = 5e-4  # An error that needs no element.
    hidden_tries: int = 1024  # Steps for trying an element,
    hidden_steps: int = 6000  # and for refining it.
    hidden_rounds: tuple[tuple[int, int], ...] = ((4, 5), (8, 2), (25, 1))  # Steps, then survivors.
    hidden_promise: float = 0.8  # The factor on the training error, for an element to go on,
    hidden_gain: float = 0.7  # and on the error of held-out forecasts, for it to be kept.
    hidden_rival: float = 1.15  # Another kind of element goes on within this factor of the best.
    most_elements: int = 3
    hidden_term_gain: float = 0.01  # Of the error, which each of their terms must remove.
    shortest_lag: float = 0.2  # In steps.
    lag_starts: tuple[float, ...] = (2.0, 10.0)  # Time constants, in steps.
    elastic_starts: tuple[float, ...] = (0.12, 0.3, 0.75)  # Natural frequencies, in rad a step.
    play_starts: tuple[float, ...] = (1.0, 4.0)  # For the last of them, in steps at the RMS speed.
    elastic_damping: float = 0.1  # The first damping ratio.
    slip_starts: tuple[float, ...] = (0.5, 4.0)  # In steps at the joint's RMS speed.
    friction_start: float = 0.1  # Of the force that would give the joint's accelerations.
    start_shares: tuple[float, ...] = (1.0, 1.0, 0.3, 1.0)  # Of the steps in a search for starts.
    limit_start: float = 0.2  # The share of the actions that lie past each limit of a saturation,
    rounding_start: float = 0.1  # and the width of its knee, over their spread.
    log_step: float = 1.0  # The most by which the logarithm of a positive constant moves at once.
    fastest_mode: float = 12.0  # In rad a step. Anything faster is too stiff, and cannot be seen.
    stiffness_probes: int = 32  # States at which that is checked.

    # State-space models.
    shortest_record: int = 32  # Steps in a usual episode, for such a model to be fitted.
    forgotten: float = 0.4  # Of a velocity after a step. With less, a position is first-order.
    slowest_rate: float = 0.002  # Of decay in a step. A slower position is free to drift.
    most_outputs: int = 8  # Entries of a bare state, for "auto" to try one.
    hankel_lags: int = 20  # Steps of the past and of the future, in subspace identification.
    hankel_rows: int = 6000
    no_effect: float = 0.02  # Of its largest early effect. An action that has less is still late.
    plateau: float = 0.02  # The share of rows at an output's extreme value that makes it a limit.
    state_room: float = 10.0  # Ranges of the data past which an entry cannot go otherwise.
    network_room: float = 0.5  # The same, in a finished twin with a network.
    most_latent: int = 8
    orders_ahead: int = 2  # That are tried past the best one.
    state_units: tuple[int, int] = (8, 32)  # The first number and the largest.
    new_state_rate: float = 0.2  # In a step, of the lag that a new hidden entry starts as.
    state_windows: tuple[int, int, int] = (32, 256, 2048)  # At first, as a rule, and at last.
    search_steps: int = 8000  # That are trained on during the search,
    final_steps: int = 40_000  # and at the end.
    weight_decay: tuple[float, float] = (0.3, 1.0)  # A prior's precision: linear part, network.
    round_iterations: int = 5  # Between looks at the validation data.
    short_iterations: int = 20
    linear_iterations: int = 15
    network_iterations: int = 80
    final_iterations: tuple[int, int] = (8, 40)  # As a rule, and if the data is scarce.
    restarts: int = 4  # Of the network from other random weights, if the data is scarce.
    round_gain: float = 0.995  # The factor on the error, for a round to count as a gain.
    patience: int = 5  # Rounds with no gain in validation.
    overfit: float = 1.02  # A round that raises the validation error by this factor is not kept.
    growth_gain: float = 0.9  # The factor on that error, for a larger model to be kept.
    far_behind: float = 1.5  # The factor on another model's error, past which none is tried.
    long_allowance: float = 1.1  # The factor for the one that was trained on the longest windows.
    only_noise: float = 0.8  # An error that is worth this much is white, so the search ends.
    least_doubt: float = 0.01  # Of the guess at a hidden entry.

    # Free bodies. A *period* is √(size / gravity), and a *hop* a height over the body's size.
    shortest_fall: int = 4  # Steps.
    fall_quantile: float = 0.98  # Of the lasting downward accelerations, for a guess at gravity.
    falling: float = 0.6  # The share of that past which the base is taken to fly.
    fewest_falls: int = 3
    upright: float = 2.0  # The factor by which a fall along x or y must beat that along z.
    quick_spin: float = 0.7  # The quantile of spins above which speed over spin gives a size,
    pivoting: float = 0.25  # and the quantile of that ratio. Larger ones come from sliding.
    gyration: float = 0.3  # The first inertia, over mass times size².
    thinnest: float = 1e-3  # Of a link's second moments, over its mass times size².
    substep: float = 0.03  # Periods.
    most_substeps: int = 64
    flight_window: int = 16
    axis_search: tuple[int, int] = (1000, 10)  # Steps and iterations, from each direction,
    flight_fit: tuple[int, int] = (4000, 12)  # and for the best.
    airborne: float = 0.25  # Of the weight. A step with a smaller push beyond flight is flight,
    borne: float = 0.6  # and one with a larger push than this has a contact.
    least_support: float = 0.01  # Of the weight, which the ground must bear over the whole data.
    shape_steps: int = 12000
    resting_weight: float = 0.05  # Of a step that turns nothing, in the first shape.
    shape_floor: float = 0.002  # Over the size. Smaller gaps count by their square,
    shape_outlier: float = 0.1  # and larger ones than this less and less.
    shape_damping: float = 0.5  # Keeps a point that is seldom the lowest in its place.
    dent_weight: float = 0.3  # Of a point below the ground, in a step with contact.
    lever_weight: float = 0.3  # Of a push's moment, beside a gap.
    shape_restarts: int = 4  # At each, points are added
    shape_candidates: int = 150  # from this many steps,
    shape_gain: float = 0.002  # while each takes this share off the error.
    shape_rounds: tuple[int, int] = (10, 3)  # After a restart, and after a point is dropped.
    bump: tuple[float, float] = (0.02, 4.0)  # Of the size and of the error: how far a point must
    bump_steps: int = 3  # stand out, in this many steps.
    gentle: float = 3.0  # Of the weight. Harder pushes come with dents, and count less.
    inertia_scale: float = 0.3  # Large changes: of mass times powers of the size,
    drag_scale: float = 0.1  # of forces over the weight,
    factor_scale: float = 3.0  # and of the logarithm of a constant of the contact.
    highest_hop: float = 0.2  # That a start inside the ground can cause.
    contact_starts: tuple[tuple[float, float], ...] = ((0.01, 0.0), (1e-4, 0.3), (1e-4, 0.7))
    """For each first guess, the depth over the size at which one point bears the weight, and the
    restitution."""
    contact_rounds: tuple[tuple[float, int, int], ...] = (
        (0.7, 1500, 6),
        (0.7, 6000, 12),
        (2.0, 12_000, 10),
    )
    """The length of the windows in periods, their steps in all, and the iterations."""
    at_rest: float = 0.05  # Of the mean motion in a window.
    resting_stride: int = 10  # Of such windows, one in this many is kept.
    whole_toss: int = 200  # The most steps in a window of the last stage,
    polish_steps: int = 40_000  # and in all of them.
    polish_copies: int = 4  # Of each toss, at most.
    polish_rounds: tuple[int, int] = (10, 30)  # From each start, and then from the best.
    polish_samples: tuple[int, int] = (24, 6)  # In a round, and its elite.
    polish_prior: float = 0.04  # The share of one toss's error that a squared first spread costs.
    polish_start: tuple[float, float] = (0.004, 0.01)
    """A second start, with the contact of Hunt and Crossley alone: its depth as in
    `contact_starts`, and its relaxation time in periods."""
    polish_memory: float = 0.85  # The share of the samples' covariance that a round keeps.
    polish_spreads: tuple[tuple[str, float], ...] = (
        ("friction", 0.06),
        ("stiffness", 0.4),
        ("relaxation", 0.4),
        ("escape", 0.4),
        ("restitution", 0.05),
        ("lag", 0.1),
        ("gravity", 0.015),
        ("gyration", 0.08),
        ("viscous", 0.003),
        ("dry", 0.003),
        ("ground", 0.01),
    )
    """Its first spreads: of a logarithm, in steps for the lag, or in the body's own units."""

    # Networks that predict a step outright, and the card.
    mlp_layers: tuple[int, ...] = (128, 128, 128)
    mlp_updates: int = 15_000  # Of Adam, whatever the size of the data.
    mlp_epochs: tuple[int, int] = (10, 500)
    stored_starts: int = 48
    landmarks: int = 256
    rows_per_weight: int = 10  # With fewer, the error model is the errors' plain quantiles.


SETTINGS = Settings()
