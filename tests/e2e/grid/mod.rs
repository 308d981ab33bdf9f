//! What a grid job means where one plain dispatch does not say, on every kind of device.

mod bindings;
mod edges;
mod shapes;

use crate::harness::on_every_device;

use self::{bindings::*, edges::*, shapes::*};

on_every_device!(
    padding_does_nothing,
    padding_runs_if_its_workgroup_could_notice,
    lengths_and_counts_are_the_whole_jobs,
    reads_past_the_end_of_a_buffer_give_zero,
    indices_past_the_end_of_a_variable_read_zero_and_write_nothing,
    atomics_past_the_end_find_zero_and_do_nothing,
    a_dropped_write_gets_a_notice_with_its_line,
    a_sum_that_wraps_gets_a_notice,
    division_by_zero_and_long_shifts_are_defined,
    subgroups_work,
    a_guessed_output_has_the_shape_of_the_grid_reversed,
    an_index_past_a_guessed_shape_fails_the_job,
    rows_that_fit_invocations_and_workgroups_are_split_by_either,
    an_empty_input_gives_an_empty_output,
    a_buffer_that_is_not_asked_for_is_still_checked,
    overrides_are_set_and_size_the_workgroup,
    all_eight_storage_bindings_can_be_used,
    unused_bindings_and_groups_are_no_obstacle,
);

const OUT: &str = "var<storage, read_write> out: array<u32>;";
const XS_AND_OUT: &str = "var<storage> xs: array<u32>;\nvar<storage, read_write> out: array<u32>;";
