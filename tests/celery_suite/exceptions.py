"""The tests that queued is not expected to pass, each with its reason.

A test may be here only if it reaches into Redis's own keys or a Celery worker's internals, or if it
does not pass on Celery's own worker with Redis either.
"""

import celery

REDIS = "It reads the keys or the channels of Celery's Redis backend."
# Celery's test worker is a thread of the test's process. queued's workers are other processes.
SIGNAL = "It connects to task_received in its own process, and expects the worker to be there."
STATE = "It reads or changes celery.worker.state in its own process, to reach the worker's."
LOG = "It looks for the worker's log records in its own process."

# Each of these runs, and the run fails if it passes.
EXPECTED_FAILURES = {
    "test_chord::test_chord_on_error": REDIS,
    "test_task_redis_result_backend::test_asyncresult_forget_cancels_subscription": REDIS,
    "test_task_redis_result_backend::test_asyncresult_get_cancels_subscription": REDIS,
    "test_signal_bound_method_receivers::test_each_instance_receives": SIGNAL,
    "test_signal_bound_method_receivers::test_disconnect_leaves_other_instance_connected": SIGNAL,
    "test_signal_bound_method_receivers::test_other_instance_receives_after_garbage_collection": (
        SIGNAL
    ),
    "test_stamping_mechanism::test_task_received_has_access_to_stamps": SIGNAL,
    "test_stamping_mechanism::test_linking_stamped_sig": SIGNAL,
    "test_stamping_mechanism::test_err_linking_stamped_sig": SIGNAL,
    "test_task_replacement::test_replaced_task_nesting_level_0": SIGNAL,
    "test_task_replacement::test_replaced_task_nesting_level_1": SIGNAL,
    "test_task_replacement::test_replaced_task_nesting_chain": SIGNAL,
    "test_task_redis_result_backend::test_retry_preserves_ignore_result_false": STATE,
    "test_task_redis_result_backend::test_retry_preserves_ignore_result_true": STATE,
    "test_tasks::test_revoked_by_headers_simple_canvas": STATE,
    "test_tasks::test_send_task_without_ignore_result_stores_result": STATE,
    "test_tasks::test_send_task_without_ignore_result_uses_task_ignore_result": STATE,
    "test_tasks::test_task_accepted": "It asks a worker which requests it holds, with inspect.",
    "test_trace_log_arguments::test_task_failed": LOG,
    "test_trace_log_arguments::test_task_success": LOG,
    "test_chain::test_chord_header_id_duplicated_on_rabbitmq_msg_duplication": (
        "Celery expects it to fail on Redis too. It sends a property that JSON cannot hold."
    ),
}
if celery.VERSION[:2] == (5, 3):
    EXPECTED_FAILURES["test_group::test_nested_group_chord_body_chain"] = (
        "It demands a timeout, which is a fault of Celery on Redis. queued gives the result."
    )
