<?php
// A stand-in for a PiecesPHP site: the framework's public calls, a queues.php, and the command line.

namespace PiecesPHP\Terminal;

final class QueueHandlerResponse
{
    public function __construct(private array $fields) {}

    public function toArray(): array
    {
        return $this->fields + ['success' => true, 'message' => '', 'retry' => false, 'delay' => 0, 'data' => []];
    }
}

final class QueueTask
{
    private static array $all = [];

    private function __construct(private string $name, private \Closure $callback) {}

    public static function make(string $name, callable $callback): void
    {
        self::$all[] = new self($name, $callback(...));
    }

    public static function getQueueHandlers(): array
    {
        return self::$all;
    }

    public function getName(): string
    {
        return $this->name;
    }

    public function execute($data): QueueHandlerResponse
    {
        try {
            $answer = ($this->callback)($data);
        } catch (\Exception $error) {
            $answer = ['success' => false, 'message' => $error->getMessage()];
            $answer['data'] = ['trace' => $error->getTraceAsString()];
        }
        return is_array($answer) ? new QueueHandlerResponse($answer) : $answer;
    }
}

final class CliActions
{
    public static array $registered = [];

    private function __construct(private string $name, private \Closure $action) {}

    public static function make(string $name, \Closure $action): self
    {
        return new self($name, $action);
    }

    public function register(): void
    {
        self::$registered[$this->name] = $this->action;
    }
}

QueueTask::make('send-mail', fn ($data) => match ($data['do']) {
    'respond' => new QueueHandlerResponse($data['with']),
    'array' => ['message' => gettype($data['with'])],
    'throw' => throw new \Exception('secret'),
});
require 'cli-actions.php';
CliActions::$registered[$argv[2]]();
