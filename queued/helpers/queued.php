<?php
// Runs PHP functions as handlers of queued. It needs PHP 7.4 or later, and nothing else.
//
//     Queued\run(['send-mail' => function (array $payload, Queued\Job $job) { ... }]);

namespace Queued;

/** The job sleeps or waits. It is suspended even if the handler catches this. */
final class Suspended extends \Error {}

/** Someone has asked the job to stop. `catch (Exception)` does not catch it. */
final class JobCancelled extends \Error {}

/** A signal did not come in time. */
final class WaitTimeout extends \RuntimeException {}

/** Return this to complete the job with a message that its owner sees. */
function success(?string $message = null, $data = null): array
{
    return ['success' => true, 'message' => $message, 'data' => $data];
}

/** Return this to fail with a message that the owner sees. `$delay` replaces the backoff. */
function fail(string $message, bool $retry = true, ?string $delay = null): array
{
    return ['success' => false, 'message' => $message, 'retry' => $retry, 'delay' => $delay];
}

/** Return this to run again after `$delay`, without using an attempt. With `$pause`, other jobs wait too. */
function wait(?string $message = null, string $delay = '5m', bool $pause = false): array
{
    $answer = ['success' => true, 'message' => $message, 'retry' => true, 'delay' => $delay];
    return $pause ? $answer + ['pause' => true] : $answer;
}

/** Runs jobs until queued sends no more. `$handlers` has a function for each handler's name. */
function run(array $handlers): void
{
    (new Runner($handlers))->run();
}

/** The running job. Its public properties are the fields of the job's line. */
final class Job
{
    private const ERROR = 'queued:error'; // the key of a stored step that failed

    public $id, $name, $attempt, $maxAttempts, $meta, $owner, $tenant, $groupKey;
    public $results, $failedParents, $cancelFile;
    /** @internal The answer that suspends the job, once there is one. */
    public ?array $suspension = null;
    private array $steps, $timedOut, $names = [], $errors = [];
    private bool $isCleaningUp = false;

    public function __construct(array $line)
    {
        foreach (['id', 'name', 'attempt', 'owner', 'tenant'] as $field) {
            $this->$field = $line[$field] ?? null;
        }
        $this->maxAttempts = $line['max_attempts'] ?? null;
        $this->groupKey = $line['group_key'];
        $this->cancelFile = $line['cancel_file'];
        $this->meta = (array) $line['meta'];
        $this->results = (array) $line['results'];
        $this->failedParents = (array) $line['failed_parents'];
        $this->steps = (array) $line['steps'];
        $this->timedOut = (array) $line['timed_out'];
    }

    public function progress(?string $phase = null, ?float $percent = null): void
    {
        Wire::send(['phase' => $phase, 'percent' => $percent]);
    }

    public function cancelRequested(): bool
    {
        return file_exists($this->cancelFile);
    }

    /** Throws JobCancelled if someone has asked the job to stop. */
    public function checkCancelled(): void
    {
        if ($this->cancelRequested()) {
            $this->isCleaningUp = true;
            throw new JobCancelled("Job $this->id was cancelled.");
        }
    }

    /** Calls the function and stores its result. A later attempt gets that result instead. */
    public function step(string $name, callable $function, ...$arguments)
    {
        if ($this->begin($name)) {
            $value = $this->steps[$name];
            if (is_array($value) && array_keys($value) === [self::ERROR]) {
                throw self::rebuilt(...$value[self::ERROR]);
            }
            return $value;
        }
        if (!$this->isCleaningUp) {
            $this->checkCancelled();
        }
        try {
            $value = $function(...$arguments);
        } catch (\Throwable $error) {
            if (!$error instanceof Suspended && !$error instanceof JobCancelled) {
                $this->errors[$name] = [get_class($error), $error->getMessage(), $error->getCode()];
            }
            throw $error;
        }
        $this->checkNotSuspended();
        $json = Wire::encode($value, "The result of the step \"$name\"");
        if (strlen($json) > 1 << 20) {
            throw new \LengthException("The result of the step \"$name\" is larger than 1 MiB.");
        }
        $this->storeHandledErrors();
        Wire::send(['step' => $name], $json);
        return Wire::decode($json);
    }

    /** Suspends the job. After a duration such as "3d" it starts again, and this then returns. */
    public function sleep(string $name, string $duration): void
    {
        if (!$this->begin($name)) {
            $this->suspend(['sleep' => $name, 'duration' => $duration]);
        }
    }

    /** Suspends the job until it has the signal, and returns its data, or throws WaitTimeout. */
    public function waitSignal(string $name, ?string $timeout = null)
    {
        if ($this->begin($name)) {
            return $this->steps[$name];
        }
        if (in_array($name, $this->timedOut, true)) {
            throw new WaitTimeout("The signal \"$name\" did not come in time.");
        }
        $this->suspend(['wait_signal' => $name, 'timeout' => $timeout]);
    }

    /** Returns whether an earlier attempt has finished this step. */
    private function begin(string $name): bool
    {
        $this->checkNotSuspended();
        if (!preg_match('/^[^\0]{1,200}$/uD', $name)) {
            throw new \InvalidArgumentException("A step's name must be 1 to 200 characters of UTF-8.");
        }
        if (isset($this->names[$name])) {
            throw new \LogicException("The step \"$name\" is used twice in one attempt.");
        }
        $this->names[$name] = true;
        return array_key_exists($name, $this->steps);
    }

    private function checkNotSuspended(): void
    {
        if ($this->suspension) {
            throw new Suspended("Job $this->id is suspended.");
        }
    }

    private function suspend(array $answer): void
    {
        $this->storeHandledErrors();
        $this->suspension = $answer;
        $this->checkNotSuspended();
    }

    /** The handler went on after these errors, so later attempts must take the same path. */
    private function storeHandledErrors(): void
    {
        foreach ($this->errors as $name => $error) {
            Wire::send(['step' => (string) $name, 'data' => [self::ERROR => $error]]);
        }
        $this->errors = [];
    }

    private static function rebuilt(string $class, string $message, $code): \Throwable
    {
        try {
            $error = (new \ReflectionClass($class))->newInstanceWithoutConstructor();
        } catch (\ReflectionException $_) {
            $error = null;
        }
        $error = $error instanceof \Throwable ? $error : new \RuntimeException();
        foreach (['message' => $message, 'code' => $code] as $field => $value) {
            $property = new \ReflectionProperty($error, $field);
            PHP_VERSION_ID < 80100 && $property->setAccessible(true);
            $property->setValue($error, $value);
        }
        return $error;
    }
}

/** @internal JSON, and descriptor 3. */
final class Wire
{
    private const FLAGS = JSON_THROW_ON_ERROR | JSON_PRESERVE_ZERO_FRACTION | JSON_UNESCAPED_UNICODE
        | JSON_UNESCAPED_SLASHES;
    private static $answers;

    public static function encode($value, string $what): string
    {
        try {
            return json_encode($value, self::FLAGS);
        } catch (\JsonException $error) {
            throw new \JsonException("$what cannot be stored as JSON: {$error->getMessage()}");
        }
    }

    public static function decode(string $json)
    {
        return self::toArrays(json_decode($json, false, 2048, JSON_THROW_ON_ERROR | JSON_BIGINT_AS_STRING));
    }

    /** Invalid UTF-8 is replaced in `$fields`, which are text for people. `$data` is JSON already. */
    public static function send(array $fields, ?string $data = null): void
    {
        $line = json_encode($fields, self::FLAGS | JSON_INVALID_UTF8_SUBSTITUTE);
        $line = ($data === null ? $line : substr($line, 0, -1) . ",\"data\":$data}") . "\n";
        self::$answers ??= @fopen('php://fd/3', 'w');
        if (!self::$answers || @fwrite(self::$answers, $line) !== strlen($line)) {
            throw new \RuntimeException('Descriptor 3 cannot be written. Let queued start this program.');
        }
    }

    /** An object that would be encoded as a list if it were an array, such as {}, stays an object. */
    private static function toArrays($value)
    {
        if (!is_array($value) && !is_object($value)) {
            return $value;
        }
        $items = array_map([self::class, 'toArrays'], (array) $value);
        $isList = is_object($value) && $items === array_values($items);
        return $isList ? new \ArrayObject($items) : $items;
    }
}

/** @internal The loop. */
final class Runner
{
    private const FATAL = E_ERROR | E_PARSE | E_CORE_ERROR | E_COMPILE_ERROR | E_USER_ERROR;
    private const RESPONSE = ['success', 'message', 'retry', 'delay', 'data'];

    private array $handlers;
    private ?Job $job = null;
    private ?string $reserve = null; // memory for reporting that there is no more

    public function __construct(array $handlers)
    {
        foreach ($handlers as $name => $handler) {
            if (!is_callable($handler)) {
                throw new \InvalidArgumentException("The handler \"$name\" is not callable.");
            }
        }
        $this->handlers = $handlers;
    }

    public function run(): void
    {
        $this->reserve = str_repeat(' ', 1 << 18);
        $pid = getmypid();
        register_shutdown_function(fn () => getmypid() === $pid && $this->reportEarlyEnd());
        self::flushOutput();
        if (getenv('QUEUED_JOB_ID') !== false) {
            $this->perform(fn () => self::fromEnvironment());
            return;
        }
        while (!feof(STDIN)) {
            if (trim($line = (string) fgets(STDIN)) !== '') {
                $this->perform(fn () => Wire::decode($line));
            }
        }
    }

    private function perform(callable $read): void
    {
        clearstatcache();
        try {
            $line = $read();
            $this->job = new Job($line);
            $answer = self::answerFor($this->call($line['payload']));
        } catch (JobCancelled $_) {
            $answer = [['cancelled' => true]];
        } catch (\Throwable $error) {
            $answer = [self::failure(get_class($error) . ": {$error->getMessage()}", (string) $error)];
        }
        $this->finish(...$answer);
        function_exists('set_time_limit') && set_time_limit(0); // A job's limit ends with it.
    }

    private function call($payload)
    {
        $name = $this->job->name;
        if (!isset($this->handlers[$name])) {
            $known = implode(', ', array_keys($this->handlers));
            throw new \LogicException("The program has no handler \"$name\". It has: $known");
        }
        $payload = $payload instanceof \ArrayObject ? (array) $payload : $payload;
        return $this->handlers[$name]($payload, $this->job);
    }

    private function finish(array $fields, ?string $data = null): void
    {
        self::flushOutput();
        $suspension = $this->job->suspension ?? null;
        $this->job = null;
        $suspension ? Wire::send($suspension) : Wire::send($fields, $data);
    }

    /** A fatal error, `exit` or `die` has ended the handler. queued then starts a new process. */
    private function reportEarlyEnd(): void
    {
        $this->reserve = null;
        if ($this->job) {
            $last = error_get_last();
            $this->finish($last && $last['type'] & self::FATAL
                ? self::failure("Fatal error: $last[message]", "$last[message] in $last[file]:$last[line]")
                : self::failure('The handler called exit or die', ''));
        }
    }

    /** The fields of the answer, and its data as JSON. */
    private static function answerFor($value): array
    {
        if (!is_array($value) || !is_bool($value['success'] ?? null)) {
            $value = success(null, $value);
        } elseif ($value['success'] && ($value['retry'] ?? null) === true && ($value['pause'] ?? null) === true) {
            $value = ['wait' => $value['delay'] ?? '5m', 'message' => $value['message'] ?? null,
                'data' => $value['data'] ?? null, 'pause' => true];
        } elseif (array_diff(array_keys($value), self::RESPONSE)) {
            $value = $value['success']
                ? success(null, $value)
                : self::failure('The handler returned success: false', print_r($value, true));
        }
        $data = Wire::encode($value['data'] ?? null, 'The result');
        unset($value['data']);
        return [$value, $data];
    }

    private static function failure(string $error, string $diagnostics): array
    {
        [$error, $diagnostics] = [substr($error, 0, 2000), substr($diagnostics, 0, 32000)];
        return ['success' => false, 'retry' => false] + compact('error', 'diagnostics');
    }

    private static function flushOutput(): void
    {
        for ($level = ob_get_level(); $level > 0; $level--) {
            @ob_end_flush();
        }
    }

    /** The job of a command that is not persistent. */
    private static function fromEnvironment(): array
    {
        $line = ['payload' => Wire::decode(stream_get_contents(STDIN))];
        foreach (['steps', 'timed_out', 'results', 'failed_parents'] as $field) {
            $path = getenv('QUEUED_' . strtoupper($field) . '_FILE');
            $line[$field] = $path ? Wire::decode(file_get_contents($path)) : [];
        }
        return $line + [
            'id' => (int) getenv('QUEUED_JOB_ID'),
            'name' => getenv('QUEUED_JOB_NAME'),
            'attempt' => (int) getenv('QUEUED_ATTEMPT'),
            'meta' => Wire::decode(getenv('QUEUED_META')),
            'tenant' => getenv('QUEUED_TENANT') === '' ? null : getenv('QUEUED_TENANT'),
            'group_key' => getenv('QUEUED_GROUP_KEY') === '' ? null : getenv('QUEUED_GROUP_KEY'),
            'cancel_file' => getenv('QUEUED_CANCEL_FILE'),
        ];
    }
}
